"""The tracer's eBPF programs in this machine's kernel, on processes that each test starts."""

import contextlib
import os
import signal
import subprocess
import sys
import uuid

import pytest

from dev import SetupError
from dev.host.processes import CONTAINED, Process, run, spawn
from dev.host.waiting import wait_for
from dev.toolchain import ebpf, tools
from dev.tracing import LocalNode, is_attached
from tests.support.tracing import SLOW_MOUNT, WAITS, build_gpu_stand_in
from trainwarden.decisions.trace import verdict
from trainwarden.model.trace import Cause, Recording
from trainwarden.protocol import traces

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="a user namespace cannot load eBPF programs")

ON_ONE_CPU = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]


@pytest.fixture
def node(tmp_path):
    return LocalNode(tmp_path)


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(*command):
            process = stack.enter_context(Process(command, tmp_path / f"{uuid.uuid4()}.log"))
            process.wait_until(lambda: "started" in process.log() or "step" in process.log())
            return process

        yield start


@pytest.fixture
def on_slow_mount(node, tmp_path):
    """As on a node, the file system's server is outside the container."""
    (folder := tmp_path / "slow").mkdir()
    script = '"$1" "$2" "$3" 0.1 | { read mounted; shift 3; exec "$@"; }'
    mounted = [*CONTAINED, "sh", "-c", script, "sh", sys.executable, SLOW_MOUNT, folder]
    return lambda kind: [*mounted, *node.container(), sys.executable, WAITS, kind, folder / "shard"]


def judge(recording):
    return verdict.judge(verdict.members(0, recording.processes, {}))


@pytest.mark.parametrize(
    ("kind", "cause", "access"), [("read", Cause.FILE_READS, "read"), ("loader", Cause.PAGE_FAULTS, "mmap")]
)
def test_a_slow_file_is_named_with_its_latency(node, start, on_slow_mount, tmp_path, kind, cause, access):
    start(*on_slow_mount(kind))
    recording = node.record(2)
    found = judge(recording)
    assert found.cause is cause and f" on {tmp_path}/slow/shard (" in found.sentence, found
    assert ("behind loader" in found.sentence) == (kind == "loader")
    [reads] = [each for process in recording.processes for each in process.mounts]
    assert (reads.mount, reads.file_system, reads.access) == (f"{tmp_path}/slow", "fuse", access)
    assert reads.slowest >= 0.1 and reads.seconds / reads.count > 0.05


@pytest.mark.parametrize(
    ("kind", "cause", "words", "frame"),
    [
        ("locked", Cause.LOCKS, "behind its thread", "futex"),
        ("stuck", Cause.LOCKS, "100% of its time waiting for a lock.", "futex"),
        ("network", Cause.NETWORK, "waiting for the network", "poll"),
    ],
)
def test_a_wait_is_named_with_its_stack(node, start, kind, cause, words, frame):
    start(*node.container(), sys.executable, WAITS, kind)
    recording = node.record(1)
    found = judge(recording)
    assert found.cause is cause and words in found.sentence, found
    [process] = recording.processes
    assert frame in " ".join(process.main.stacks[0].frames)
    assert sum(process.main.seconds.values()) == pytest.approx(recording.seconds, rel=0.25)


def test_a_cpu_hog_is_blamed_but_not_named(node, start, tmp_path):
    (hog := tmp_path / "secret-hog").symlink_to(os.path.realpath(sys.executable))
    start(*node.container(pod_uid=str(uuid.uuid4())), *ON_ONE_CPU, hog, WAITS, "compute")
    start(*node.container(), *ON_ONE_CPU, sys.executable, WAITS, "compute")
    recording = node.record(1)
    assert "waiting for a CPU, which processes outside the job are using" in judge(recording).sentence
    assert len(recording.processes) == 1 and "secret" not in recording.model_dump_json()


@pytest.mark.parametrize(
    ("runtime", "libraries"),
    [("cuda", ["CUDA", "NCCL"]), pytest.param("hip", ["HIP", "RCCL"], marks=pytest.mark.long)],
)
def test_calls_are_timed_and_their_exceptions_survive(node, start, tmp_path, runtime, libraries):
    program = build_gpu_stand_in(tmp_path, runtime)
    trainer, other = start(*node.container(), program), start(program)
    recording = node.record(2)
    [process] = recording.processes
    synchronize, collective = process.main.calls
    assert [synchronize.library, collective.library] == libraries
    assert synchronize.seconds / synchronize.timed >= 0.08
    assert synchronize.count < 1.5 * recording.seconds / 0.08  # so without the other process's calls
    assert 0 < collective.timed < collective.count  # every other one throws
    assert f"% in {runtime}StreamSynchronize)" in judge(recording).sentence
    assert trainer.running and other.running and not recording.notes


@pytest.mark.long
def test_without_the_fault_tracepoint_only_the_file_is_missing(node, start, on_slow_mount, tmp_path):
    start(*on_slow_mount("mapped"))
    # As on arm64, the programs then name a tracepoint that the kernel does not have.
    (programs := tmp_path / "programs.o").write_bytes(
        ebpf.programs().read_bytes().replace(b"tp_btf/page_fault_user", b"tp_btf/page_fault_none")
    )
    command = [*node.as_tracer(), "-m", "trainwarden.tracer.recorder", programs, node.pod_uid, "1"]
    recording = Recording.model_validate_json(traces.unpack(run(command, env=ebpf.variables())))
    assert judge(recording).sentence.endswith("% of its time in page faults.")
    assert recording.notes == ["page faults are not listed by file: that needs Linux 5.17 on x86-64"]


@pytest.mark.long
def test_uprobes_attach_as_they_must_before_linux_6_6(node, start, tmp_path):
    start(*node.container(), build_gpu_stand_in(tmp_path))
    # Such a kernel does not know the newer kind of link, as this one does not know a number out of range.
    older = (
        "import sys; from trainwarden.tracer import libbpf, recorder; libbpf._LINK_CREATE = 999; "
        "recorder.main(*sys.argv[1:])"
    )
    tracer = node.as_tracer(("BPF", "PERFMON", "SYS_PTRACE", "SYS_ADMIN"))
    packed = run([*tracer, "-c", older, ebpf.programs(), node.pod_uid, "2"], env=ebpf.variables())
    [process] = Recording.model_validate_json(traces.unpack(packed)).processes
    assert process.main.calls[0].function == "cudaStreamSynchronize" and process.main.calls[0].timed


@pytest.mark.parametrize(
    "swap", ["link", *(pytest.param(each, marks=pytest.mark.long) for each in ("pipe", "garbage"))]
)
def test_a_library_that_is_not_what_it_seems_is_left_alone(node, start, tmp_path, swap):
    """The process keeps the real one mapped, while a mount puts something else at its path."""
    (folder := tmp_path / "app").mkdir()
    (decoy := tmp_path / "decoy").mkdir()
    trainer = start(*node.container(), build_gpu_stand_in(folder))
    (decoy / "libnccl.so.2").write_bytes((folder / "libnccl.so.2").read_bytes())
    fake = decoy / "libcudart.so.12"
    if swap == "link":
        fake.symlink_to(decoy / "libnccl.so.2")
    elif swap == "pipe":
        os.mkfifo(fake)
    else:
        fake.write_bytes(b"\x7fELF\x02\x01" + b"\xff" * 200)
    run(["nsenter", f"--target={trainer.pid}", "--mount", "mount", "--bind", decoy, folder])
    recording = node.record(1)
    why = "no shared library" if swap == "garbage" else "not a regular file"
    assert [note for note in recording.notes if note.startswith("calls in libcudart") and why in note]
    assert judge(recording).cause is Cause.SLEEP


@pytest.mark.long
def test_a_hung_mount_under_the_libraries_does_not_stop_the_trace(node, start, tmp_path):
    (folder := tmp_path / "app").mkdir()
    trainer = start(*node.container(), build_gpu_stand_in(folder))
    inside = ["nsenter", f"--target={trainer.pid}", "--mount"]
    with Process([*inside, sys.executable, SLOW_MOUNT, folder, "0"], tmp_path / "mount.log") as server:
        server.wait_until(lambda: "mounted" in server.log())
        os.kill(server.pid, signal.SIGSTOP)
        recording = node.record(1)
    assert recording.notes == ["library calls are missing: a mount that holds the trainer's libraries hangs"]
    assert {each.main.name: each.main.stacks[0].cause for each in recording.processes}["train"] is Cause.SLEEP


def test_a_deep_path_is_shortened_and_one_outside_the_mounts_is_not_told(node, start, tmp_path):
    (deep := tmp_path / "volume/a/b/c/d/shard").parent.mkdir(parents=True)
    deep.write_text("data")
    for name in ("data", "secret/folder"):
        (tmp_path / name).mkdir(parents=True)
    reader = (
        "import os, sys, time; file = os.open(sys.argv[1], os.O_RDONLY); print('started', flush=True)\n"
        "while os.pread(file, 1, 0): time.sleep(0.01)"
    )
    mounted = ["sh", "-c", 'mount --bind "$1/volume" "$1/data" && shift && exec "$@"', "sh", tmp_path]
    start(*node.container(), *mounted, sys.executable, "-c", reader, tmp_path / "data/a/b/c/d/shard")
    assert node.record(1).processes[0].files[0].file == f"{tmp_path}/data/.../b/c/d/shard"
    deep.rename(tmp_path / "secret/folder/shard")
    assert node.record(1).processes[0].files[0].file == f"{tmp_path}/data/.../shard"


def test_only_the_kubelets_own_file_marks_the_trainer(node, start):
    idle = [sys.executable, WAITS, "sleep"]
    start(*node.container("collector"), *idle)
    start(*node.container(pod_uid=str(uuid.uuid4())), *idle)
    start(*node.container(root="kubelet/pods/0ff/volumes/mine"), *idle)  # as a subPath could be named
    with pytest.raises(SetupError, match="ended with 1:\nerror: the trainer's processes are not visible"):
        node.record(1)


@pytest.mark.parametrize(
    ("capabilities", "message"),
    [
        (("PERFMON", "SYS_PTRACE"), "refused .* the capabilities BPF and PERFMON"),
        (("BPF", "SYS_PTRACE"), "refused .* the capabilities BPF and PERFMON"),
        (("BPF", "PERFMON"), "processes are not visible"),
    ],
)
def test_each_capability_is_needed(node, start, capabilities, message):
    start(*node.container(), sys.executable, WAITS, "sleep")
    with pytest.raises(SetupError, match=f"ended with 1:\nerror: .*{message}"):
        run(node.recorder(1, capabilities), env=ebpf.variables())


def test_a_trace_ends_with_its_trainer(node, start):
    trainer = start(*node.container(), sys.executable, WAITS, "sleep")
    with spawn(node.recorder(120), env=os.environ | ebpf.variables(), stdout=subprocess.PIPE) as recorder:
        wait_for(lambda: is_attached(recorder.pid), what="the recorder to attach")
        trainer.kill()
        recording = Recording.model_validate_json(traces.unpack(recorder.communicate(timeout=60)[0]))
    assert recording.notes == ["the trainer ended during the trace"]


@pytest.mark.long
def test_ranks_are_seen_waiting_in_the_real_libtorch(node, start, tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import time, torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "for step in range(3000):\n"
        "    time.sleep(0.1 * dist.get_rank())\n"
        "    dist.all_reduce(torch.ones(8))\n"
        "    print('step', step, flush=True)\n"
    )
    torchrun = [tools.environment("pytorch") / "bin/python", "-m", "torch.distributed.run"]
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    start(*CONTAINED, *node.container(), "env", "GLOO_SOCKET_IFNAME=lo", *torchrun, *options, script)
    recording = node.record(3)
    members = verdict.members(0, recording.processes, {})
    ranks = [each for each in members if each.role is verdict.Role.RANK]
    assert len(ranks) == 2 and verdict.judge(members).cause is Cause.SLEEP, verdict.judge(members)
    waiting = max(ranks, key=lambda each: each.process.main.share(Cause.LOCKS))
    alone = verdict.judge([waiting])
    assert alone.cause is Cause.NETWORK and "% in c10d::Work::wait)" in alone.sentence, alone
