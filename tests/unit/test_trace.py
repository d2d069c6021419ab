"""What a trace means, how it travels, and how it is shown."""

import asyncio
import base64
import io
import json
import os
import zlib
from pathlib import Path

import pytest
from rich.console import Console

from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.cli.plugin import trace, trace_view
from trainwarden.decisions.job.spans import trace_span
from trainwarden.decisions.trace import verdict
from trainwarden.decisions.trace.causes import Wakeup, attribute
from trainwarden.model.trace import Calls, Cause, KernelStack, Process, Reads, Recording, Thread
from trainwarden.protocol import traces
from trainwarden.protocol.profiles import Profile
from trainwarden.protocol.traces import TraceRequest
from trainwarden.tracer import agent, recorder


def thread(tid, name="python", woken_by=None, calls=(), stacks=(), **seconds):
    return Thread(
        tid=tid, name=name, woken_by=woken_by, calls=list(calls), stacks=list(stacks), seconds=seconds
    )


def process(*threads, parent=None, **reads):
    return Process(pid=threads[0].tid, parent=parent, threads=list(threads), **reads)


def reads(file=None, seconds=9):
    numbers = {"count": 100, "bytes": 0, "seconds": seconds, "slowest": 1}
    return Reads(mount="/data", file_system="nfs4", file=file, access="mmap", **numbers)


def sentence(*workers):
    ranks = [{processes[0].pid: index} for index, processes in enumerate(workers)]
    members = [
        each for at, processes in enumerate(workers) for each in verdict.members(at, processes, ranks[at])
    ]
    return verdict.judge(members).sentence


@pytest.mark.parametrize(
    ("frames", "wakeup", "cause"),
    [
        ("ksys_read;vfs_read;nfs_file_read [nfs];filemap_read", Wakeup.OTHER, Cause.FILE_READS),
        ("ksys_read;vfs_read;sock_read_iter;tcp_recvmsg", Wakeup.NETWORK, Cause.NETWORK),
        ("ksys_read;vfs_read;anon_pipe_read", Wakeup.JOB, Cause.PIPES),
        ("__sys_recvfrom;unix_stream_read_generic", Wakeup.JOB, Cause.PIPES),
        ("el0_da;do_page_fault;filemap_fault", Wakeup.OTHER, Cause.PAGE_FAULTS),
        ("do_sys_openat2;path_openat;rpc_wait_bit_killable [sunrpc]", Wakeup.OTHER, Cause.OTHER_FILE_IO),
        ("__arm64_sys_futex;futex_wait_queue.isra.0", Wakeup.TIMER, Cause.LOCKS),
        ("__x64_sys_ioctl;kfd_wait_on_events [amdgpu]", Wakeup.OTHER, Cause.GPU_DRIVER),
        ("__x64_sys_pselect6;do_select", Wakeup.TIMER, Cause.SLEEP),
        ("do_sys_poll", Wakeup.JOB, Cause.PIPES),
        ("do_sys_poll", Wakeup.UNSEEN, Cause.POLL),
        ("get_signal;do_signal_stop", Wakeup.UNSEEN, Cause.STOPPED),
        ("?;?", Wakeup.OTHER, Cause.OTHER),
    ],
)
def test_a_kernel_stack_has_a_cause(frames, wakeup, cause):
    assert list(attribute(tuple(frames.split(";")), {(wakeup, 0): 5})) == [(cause, 0, 5)]


def test_a_poll_that_times_out_waits_for_what_ends_it_in_the_end():
    times = {(Wakeup.TIMER, 0): 90, (Wakeup.JOB, 7): 9, (Wakeup.NETWORK, 0): 1}
    assert list(attribute(("ep_poll",), times)) == [
        (Cause.PIPES, 7, 90),
        (Cause.PIPES, 7, 9),
        (Cause.NETWORK, 0, 1),
    ]


def test_a_wait_is_followed_through_pinning_and_feeding_threads_to_the_loader():
    rank = process(thread(7, locks=8, running=2, woken_by=8), thread(8, "pin", pipes=10, woken_by=21))
    feeder = thread(21, locks=10, woken_by=20)
    many_files = {"mounts": [reads()], "files": [reads("/data/a", seconds=1)]}
    loader = process(thread(20, pageFaults=9, running=1), feeder, parent=7, **many_files)
    assert sentence([rank, loader]) == (
        "On worker 0, rank 0 spends 80% of its time waiting for a lock, behind loader (pid 20), "
        "which spends 90% of its time in page faults on /data (90.0 ms each)."
    )


def test_a_rank_with_a_cause_of_its_own_is_named_before_those_that_wait_for_it():
    waiting = [process(thread(7, locks=10, woken_by=8), thread(8, network=10))]
    starved, busy = [process(thread(7, cpuWait=3, running=7))], [process(thread(7, running=10))]
    assert sentence(waiting, starved).startswith(
        "On worker 1, rank 1 spends 30% of its time waiting for a CPU"
    )
    assert sentence(waiting, waiting, busy).endswith("2 of 3 ranks, but not for rank 2 on worker 2.")


def test_a_healthy_rank_is_on_the_cpu_and_its_idle_threads_do_not_count():
    spinning = Calls(library="CUDA", function="cudaStreamSynchronize", count=9, timed=9, seconds=7)
    rank = process(thread(7, running=9, locks=1, calls=[spinning]), thread(8, sleep=10))
    assert (
        sentence([rank])
        == "On worker 0, rank 0 spends 90% of its time on the CPU (70% in cudaStreamSynchronize)."
    )


def test_a_main_thread_that_only_joins_is_shown_beside_the_one_that_works():
    rank = process(thread(7, locks=10), thread(8, sleep=10), thread(9, "trainer", fileReads=6, running=4))
    assert "beside its thread 9 (trainer), which spends 60% of its time in file reads" in sentence([rank])


def test_a_loader_that_mostly_computes_ends_the_chain():
    rank = process(thread(7, pipes=4, running=6, woken_by=20), thread(8, locks=10, woken_by=7))
    loader = process(thread(20, running=7, pipes=3, woken_by=8), parent=7)
    assert sentence([rank, loader]).endswith("loader (pid 20), which spends 70% of its time on the CPU.")


def test_waiting_for_the_backward_pass_is_no_wait_for_a_lock():
    autograd = thread(8, "pt_autograd_0", running=4, locks=6, woken_by=7)
    rank = process(thread(7, locks=4, running=6, woken_by=8), autograd)
    found = verdict.judge(verdict.members(0, [rank], {7: 0}))
    assert found.cause is Cause.RUNNING and found.sentence.endswith("40% of its time on the CPU.")


def test_a_wait_for_a_child_is_followed_to_it():
    rank, copy = process(thread(7, children=8, running=2)), process(thread(9, "rsync", network=8), parent=7)
    assert "a child process, behind loader (pid 9), which spends 100% of" in sentence([rank, copy])


def test_circles_of_wakers_and_of_parents_end():
    one, other = (
        process(thread(7, locks=9, woken_by=8), parent=8),
        process(thread(8, locks=9, woken_by=7), parent=7),
    )
    assert "behind loader (pid 8)" in sentence([one, other])


def test_without_a_profile_launchers_and_shells_are_not_ranks():
    tree = [
        process(thread(1, "launcher", poll=10)),
        process(thread(2, "sh", children=10), parent=1),
        process(thread(3, "pt_elastic", sleep=10), parent=2),
        process(thread(4, running=10), parent=3),
        process(thread(5, running=10), parent=4),
        process(thread(6, "cat", fileReads=0.1)),
    ]
    roles = {each.process.pid: each.role for each in verdict.members(0, tree, {99: 0})}
    assert roles == {1: "other", 2: "other", 3: "other", 4: "rank", 5: "loader", 6: "other"}


@pytest.fixture
def report():
    stack = KernelStack(cause=Cause.PAGE_FAULTS, seconds=7, frames=["exc_page_fault", "filemap_fault"])
    main = thread(7, "\x1b[2J[red]x", pageFaults=9, running=1, stacks=[stack])
    recording = Recording(
        seconds=10, processes=[process(main, files=[reads("/data/\x1b]0;a\x07\nb")])], notes=["a note"]
    )
    return trace.summarize({3: recording}, {3: [Profile(pid=7, rank=24)]})


def test_the_tables_are_only_text_and_end_with_the_sentence(report):
    console = Console(file=io.StringIO(), width=500)
    console.print(trace_view.view(report))
    shown = console.file.getvalue()
    assert "\x1b" not in shown and "[red]x" in shown and "worker 3: a note" in shown
    assert (
        "On worker 3, rank 24 spends 90% of its time in page faults on /data/" in shown.rpartition("\n\n")[2]
    )


def test_the_flame_graph_holds_all_of_a_threads_time(report):
    [(title, graph)] = trace.kernel_graphs(report.processes).items()
    assert title == "worker 3 rank 24 pid 7 kernel"
    assert {"/".join(frame.function for frame in frames[1:]): seconds for frames, seconds in graph} == {
        "[in page faults]/exc_page_fault/filemap_fault": 7,
        "[in page faults]": 2,
        "[on the CPU]": 1,
    }


def test_a_summary_becomes_one_span_without_text(report):
    status = TrainingJobStatus(submit_time=100, attempt=2, current={"start_time": 150})
    summary = trace.span_summary(report, end=200).model_dump_json(by_alias=True)
    span = trace_span(status, None, summary)
    assert (span.name, span.parent, span.start, span.end) == ("trace", "attempt 2", 190, 200)
    shares = {"percent_by_cause.running": 10, "percent_by_cause.pageFaults": 90}
    assert span.attributes == {"cause": "pageFaults", "percent": 90, "worker": 3, **shares}
    assert trace_span(status, summary, summary) is None
    for forged in ({"cause": "any text"}, {"end": 1e300}, {"end": 99}, {"percentByCause": {"x": 1}}):
        assert trace_span(status, None, json.dumps(json.loads(summary) | forged)) is None


@pytest.mark.parametrize(
    "packed", [b"", b"not zlib", zlib.compress(b"{}")[:-3], zlib.compress(bytes(2**24))], ids=range(4)
)
def test_a_damaged_or_huge_recording_is_refused(packed):
    with pytest.raises(ValueError, match=r"cut short|header"):
        traces.unpack(base64.b64encode(packed).decode())


def test_a_recording_is_cut_to_fit_in_an_event():
    def noisy(pid):
        frames = [os.urandom(40).hex() for _ in range(40)]
        return process(
            thread(pid, other=1, stacks=[KernelStack(cause=Cause.OTHER, seconds=1, frames=frames)])
        )

    recording = recorder.fitted([noisy(pid) for pid in range(200)], 1, [])
    assert len(traces.pack(json.dumps(recording.to_json()).encode())) < 1.05 * traces.MAX_PACKED_BYTES
    assert recording.processes[0].pid == 0 and recording.notes == [
        f"{200 - len(recording.processes)} processes are left out"
    ]


async def test_a_node_runs_a_bounded_number_of_traces(monkeypatch):
    """With a stand-in for the API server, whose watch asks for ten traces at once."""
    count, events, answered, release = agent.MAX_TRACES + 2, [], asyncio.Event(), asyncio.Event()

    def pod(number, version, request):
        metadata = {"name": f"p{number}", "namespace": "a", "uid": f"u{number}", "resourceVersion": version}
        return {"metadata": metadata | {"annotations": {traces.REQUEST_ANNOTATION: request.encode()}}}

    class Kube:
        async def items(self, *_, on_page, **__):
            on_page({"resourceVersion": "1"})
            for number in range(count):
                yield pod(number, "1", TraceRequest(1, 5))  # left from before the agent started

        async def stream(self, *_):
            for number in range(count):
                event = {"type": "MODIFIED", "object": pod(number, "2", TraceRequest(2, 5))}
                yield json.dumps(event).encode() + b"\n"
            await asyncio.Event().wait()

        async def create(self, _, body):
            events.append((body["metadata"]["name"].split("-")[1], body["reason"]))
            if len(events) == count:
                release.set()
            if len(events) == count + agent.MAX_TRACES:
                answered.set()

    async def record(*_):
        await release.wait()
        return "recording"

    monkeypatch.setattr(agent.RecorderProcess, "run", record)
    running = asyncio.create_task(agent.Agent(Kube(), Path(), "node", ()).run(lambda: None))
    await asyncio.wait_for(answered.wait(), 60)
    running.cancel()
    assert (
        sorted(events)
        == [("2", traces.FAILED)] * 2 + [("2", traces.FINISHED)] * 8 + [("2", traces.STARTED)] * 8
    )
