"""What the plugin works out and prints, with no cluster."""

import asyncio
import dataclasses
import io
import json
import subprocess
import sys
import time
from unittest.mock import Mock

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from tests.support.jobs import training_job
from trainwarden.api.meta import Meta
from trainwarden.api.names import UID_LABEL
from trainwarden.api.trainingjob import parse_training_job
from trainwarden.api.updating import updated
from trainwarden.cli.main import main
from trainwarden.cli.plugin import (
    gpu_readings,
    pod_requests,
    profile,
    stacks,
    status,
    status_view,
    terminal,
    top,
)
from trainwarden.cli.plugin.logs import as_text
from trainwarden.cli.plugin.plot import Plot
from trainwarden.cli.plugin.profile_files import perfetto, python_graph, speedscope
from trainwarden.cli.plugin.session import Session
from trainwarden.clients import kubeconfig
from trainwarden.model.cluster import Container, Demand, Node, Pod
from trainwarden.protocol.measurements import (
    Link,
    LossPoint,
    MeasurementReport,
    Measurements,
    Reported,
    Split,
    VolumeUsage,
)
from trainwarden.protocol.profiles import Profile, ProfilePhase, Stack
from trainwarden.protocol.requests import PodRequest
from trainwarden.protocol.stacks import Activity, Frame, RankStack
from trainwarden.sdk.connection import WorkerPod
from trainwarden.sdk.logs import last_drawn

MARKUP = "[link=x]a[/] :smile:"
HOSTILE = f"\x1b]52;c;x\x07\x9b2J\u202e\x1b[2J{MARKUP}"


def drawn(renderable, width=200):
    """On a terminal without colour, so any escape code is one that the text smuggled in."""
    console = Console(file=io.StringIO(), force_terminal=True, color_system=None, width=width)
    console.print(renderable)
    return console.file.getvalue()


def job(spec=None, **status):
    body = training_job(**spec or {})
    body["metadata"] |= {"namespace": "team", "uid": "u"}
    return parse_training_job({**body, "status": status})


def test_help_imports_nothing_heavy():
    code = "import sys, trainwarden.cli.main; print({'rich', 'kubernetes', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["logs", "../secrets"], "not the name of a TrainingJob"),
        (["status", "-n", ".."], "not the name of a namespace"),
        (["logs", "job", "--since=5"], "with a unit"),
        (["stacks", "job", "--worker=-1"], "not in the range"),
    ],
)
def test_bad_usage_is_named(arguments, words):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2 and words in result.output


def test_the_first_of_several_kubeconfigs_wins(tmp_path, monkeypatch):
    for name in ("staging", "production"):
        contexts = [{"name": name, "context": {"namespace": f"in-{name}"}}]
        (tmp_path / name).write_text(yaml.safe_dump({"current-context": name, "contexts": contexts}))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{tmp_path}/staging:{tmp_path}/production")
    assert kubeconfig.resolve(None) == ("staging", "in-staging")
    assert kubeconfig.resolve("production") == ("production", "in-production")
    (tmp_path / "staging").write_text("token: [secret")
    with pytest.raises(kubeconfig.KubeconfigError, match=r"it is not YAML$"):
        kubeconfig.resolve(None)


def hostile_pages():
    when = "2030-01-01T00:00:00Z"
    condition = {
        "type": "Failed",
        "status": "True",
        "reason": "R",
        "message": HOSTILE,
        "lastTransitionTime": when,
    }
    failed = job(
        {"template": {"spec": {"priorityClassName": HOSTILE}}},
        phase="Failed",
        preemption={"time": when, "message": HOSTILE, "victims": []},
        conditions=[condition],
        diagnosis={"cause": "Deadlock", "message": HOSTILE},
        history=[{"attempt": 1, "reason": "Crashed", "message": HOSTILE, "endTime": when}],
    )
    measured = MeasurementReport(
        Measurements(volumes=(VolumeUsage(HOSTILE, 1),)), reported=(Reported(HOSTILE, 1),)
    )
    worker = status.WorkerReport(worker=0, pod="p", state=HOSTILE, gpus=[], measured=measured)
    yield status_view.view(updated(status.from_status(failed), workers=[worker], unread=[HOSTILE])), 9
    yield status_view.view_list(status.JobList(items=[status.from_status(failed)]), with_namespace=False), 1
    frames = (Frame(HOSTILE, 1, HOSTILE),)
    yield stacks.view(stacks.describe({0: [RankStack(0, 1, Activity.RUNNING, frames)]}, [])), 4
    yield (
        profile.view(
            profile.summarize({0: [Profile(1, stacks=[Stack(1, ProfilePhase.COMPUTE, frames)])]}, [])
        ),
        2,
    )


def test_text_from_a_job_stays_text():
    for page, places in hostile_pages():
        shown = drawn(page)
        assert shown.count(MARKUP) == places and all(char.isprintable() or char == "\n" for char in shown)


@pytest.mark.parametrize(
    ("line", "shown"), [(" 10%\r 50%\r100%\r", "100%"), ("a\tb", "a       b"), ("\x1b[31mred\x1b[0m", "red")]
)
def test_a_log_line_is_shown_as_it_was_last_drawn(line, shown):
    assert as_text(last_drawn(line)) == shown


def test_status_shows_the_worker_whose_model_is_in_trouble(capsys):
    def worker(index, **recent):
        measured = MeasurementReport(
            Measurements(**recent), losses=(LossPoint(1, 2), LossPoint(2, 1), LossPoint(3, None))
        )
        return status.WorkerReport(worker=index, pod="p", state="Running", step=3, gpus=[], measured=measured)

    ranks = (Split(0, data_wait=0.2), Split(1, data_wait=0.4))
    workers = [worker(0, loss=1, step_seconds=0.25, ranks=ranks), worker(1, non_finite_readings=4)]
    report = updated(
        status.from_status(job(phase="Running", progress={"step": 1, "loss": 2})), workers=workers
    )
    page = " ".join(drawn(status_view.view(report)).split())
    assert "step 3" in page and "0 250ms 30% 70% 0% 0%" in page and "lower bound" in page
    assert "NaN or infinite readings: 4 (worker 1)" in page and "Hardware" not in page
    terminal.show(report, status_view.view, "json")
    assert json.loads(capsys.readouterr().out)["workers"][0]["measured"]["recent"]["stepSeconds"] == 0.25


def test_status_shows_who_arrives_last_the_busiest_links_and_the_wait_for_a_cpu():
    def worker(index, share, peer):
        rank = Split(index, cpu_wait=0.3, collectives=4, collective_bytes=2**20, in_collectives=share)
        recent = Measurements(
            step_seconds=0.25,
            ranks=(rank,),
            cpu_throttled=0.9,
            links=(Link(peer, 2048, 1024, 0.4, 0.002, 0.015), Link("10.0.0.8")),
            addresses=(f"10.0.0.{index}",),
        )
        measured = MeasurementReport(recent)
        return status.WorkerReport(worker=index, pod="p", state="Running", gpus=[], measured=measured)

    workers = [worker(0, 0.6, "10.0.0.1"), worker(1, 0.1, "10.0.0.7")]
    report = updated(status.from_status(job(phase="Running")), workers=workers)
    page = " ".join(drawn(status_view.view(report)).split())
    assert "CPU WAIT THROTTLED 0 250ms 0% 70% 0% 0% 30% 90%" in page
    assert "0 4 1MiB 60% 1 4 1MiB 10% Rank 1 arrives last" in page
    assert "0 worker 1 40% 2KiB / 1KiB 2ms 1.5% 1 10.0.0.7 40%" in page and "10.0.0.8" not in page


def test_status_shows_priority_place_in_the_queue_and_preemption():
    def page(shown):
        return " ".join(drawn(status_view.view(status.from_status(shown))).split())

    def rows(*jobs):
        listed = status.JobList(items=list(map(status.from_status, jobs)))
        return [
            row.split()[:-1]
            for row in drawn(status_view.view_list(listed, with_namespace=False)).splitlines()
        ]

    near = job({"priorityClassName": "high"}, phase="Pending", queuePosition=10)
    far = job({"template": {"spec": {"priorityClassName": "low"}}}, phase="Pending", queuePosition=30)
    plain = job(phase="Running")
    assert rows(near, far, plain) == [
        ["NAME", "PHASE", "PRIORITY", "POSITION"],
        ["job", "Pending", "high", "10"],
        ["job", "Pending", "low", "<=30"],
        ["job", "Running", "-", "-"],
    ]
    assert rows(plain) == [["NAME", "PHASE"], ["job", "Running"]]
    assert "Queue Position 10 among" in page(near) and "Priority high" in page(near)
    record = {"time": time.time() - 7200, "message": "Preempted TrainingJob low.", "victims": ["v"]}
    assert "Preemption 2h ago: Preempted TrainingJob low." in page(job(phase="Running", preemption=record))


def test_goodput_is_counted_up_to_now():
    began = time.time() - 100
    current = {"startTime": began, "firstStepTime": began}
    running = job(phase="Running", current=current, goodput={"updateTime": began, "percent": 0})
    goodput = status.from_status(running).status.goodput
    assert goodput.percent == 100 and goodput.training_seconds >= 100


def test_a_falling_loss_is_drawn_falling():
    console = Console(file=io.StringIO(), width=40, force_terminal=False)
    console.print(Plot([(0, 6), (50, 1)], "step"))
    *rows, axis = console.file.getvalue().splitlines()
    starts = [row.index("*") for row in rows]
    assert starts == sorted(set(starts)) and (rows[0][:4], rows[-1][:3]) == ("6 |*", "1 |")
    assert axis.split() == ["step", "0", "50"]


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 2**53), st.floats(-1e300, 1e300)), min_size=1, max_size=8))
def test_any_losses_fit_the_plot(points):
    assert len(drawn(Plot(points, "step"), width=80).splitlines()) == 7


MAIN, STEP, REDUCE = (Frame("train.py", line, name) for line, name in enumerate(["main", "step", "reduce"]))
PROFILE = Profile(
    pid=9,
    rank=0,
    stacks=[
        Stack(2, ProfilePhase.COMPUTE, (MAIN, STEP, STEP)),
        Stack(6, ProfilePhase.COMMUNICATION, (MAIN, STEP, REDUCE)),
        Stack(1, ProfilePhase.COMPUTE, (MAIN,)),
        Stack(1, ProfilePhase.COMPUTE, ()),
    ],
)


def test_a_profile_counts_a_recursive_function_once():
    summary = profile.summarize({0: [PROFILE]}, [])
    shares = [(each.function, each.own_share, each.total_share) for each in summary.functions]
    assert shares == [("reduce", 0.6, 0.6), ("step", 0.2, 0.8), ("main", 0.1, 0.9)]
    assert "60% of the time is in collectives" in drawn(profile.view(summary))


def test_both_files_hold_the_whole_profile():
    file = speedscope("job", {"rank 0": python_graph(PROFILE)})
    [sampled], names = file["profiles"], [frame["name"] for frame in file["shared"]["frames"]]
    paths = ["/".join(names[at] for at in sample) for sample in sampled["samples"]]
    assert dict(zip(paths, sampled["weights"], strict=True)) == {
        "[communication]/main/step/reduce": 6,
        "[compute]": 1,
        "[compute]/main": 1,
        "[compute]/main/step/step": 2,
    }
    events = perfetto("job", {"rank 0": python_graph(PROFILE)})["traceEvents"][1:]
    assert [(each["name"], each["ts"] / 1e6, each["dur"] / 1e6) for each in events] == [
        *((name, 0, 6) for name in ("[communication]", "main", "step", "reduce")),
        ("[compute]", 6, 4),
        ("main", 7, 3),
        ("step", 8, 2),
        ("step", 8, 2),
    ]


def test_top_tells_unused_gpus_from_unread_ones():
    def pod(name, gpus, namespace="team", **labels):
        return Pod(Meta(name, namespace, labels=labels), Demand({"amd.com/gpu": gpus}), node="a")

    ours = {UID_LABEL: "u"}
    pods = [pod("w0", 1, **ours), pod("w1", 1, **ours), pod("notebook", 1), pod("unread", 4, "other", **ours)]
    series = 'trainwarden_gpu_utilization_ratio{node="a",gpu="%s",namespace="team",workload_pod="%s"} %s'
    values = [(0, "w0", 1), (1, "w1", 0.5), (2, "notebook", 0.01)]
    readings = gpu_readings.parse("\n".join(series % each for each in values))
    holders = top.describe_holders(pods, [job()], readings)
    assert [
        (each.kind, each.name, each.gpus, each.unused_gpus, each.utilization_ratio) for each in holders
    ] == [
        ("Pod", "notebook", 1, 1, 0.01),
        ("Pod", "unread", 4, None, None),
        ("TrainingJob", "job", 2, 0, 0.75),
    ]
    nodes = [Node(Meta("a"), {"amd.com/gpu": 8}), Node(Meta("cpu"))]
    [node] = top.describe_nodes(nodes, top.held_on_nodes(pods, {}), None, [], readings)
    assert (node.vendor, node.held_gpus, node.gpus, node.state) == ("ROCm", 7, 8, None)


def test_top_gives_a_job_its_own_age_and_not_that_of_its_newer_pods():
    def pod(name, **labels):
        return Pod(Meta(name, "team", created=500, labels=labels), Demand({"amd.com/gpu": 1}), node="a")

    older = dataclasses.replace(job(), meta=Meta("job", "team", "u", created=100))
    pods = [pod("worker", **{UID_LABEL: "u"}), pod("notebook")]
    holders = top.describe_holders(pods, [older], gpu_readings.OperatorReadings())
    assert {each.name: each.created for each in holders} == {"job": 100, "notebook": 500}


def test_a_number_that_rounds_up_gets_no_exponent():
    assert (terminal.size(999.7 * 2**20), terminal.number(99.6, "C", digits=2)) == ("1000MiB", "100C")


async def test_a_pod_is_nudged_until_it_answers(monkeypatch):
    written, has_synced = [], asyncio.Event()

    async def annotate(_, annotations):
        written.extend(annotations.items())
        if len(written) == 3:
            has_synced.set()

    async def stream(*_):
        await has_synced.wait()
        yield b"[trainwarden] dump 7: end\n"

    monkeypatch.setattr(pod_requests, "_NUDGE_SECONDS", 0.01)
    session = Session(Mock(stream=stream), "team")
    session.annotate = annotate
    running = Pod(Meta("a"), containers=(Container("trainer", running=True),))
    workers = [WorkerPod(0, running), WorkerPod(1, Pod(Meta("b")))]
    answers = await pod_requests.send(session, workers, PodRequest(stacks=7))
    assert session.unread == ["worker 1: it is not running"]
    assert answers == {0: "[trainwarden] dump 7: end"}
    assert [value for _, value in written[:3]] == ["stacks=7 profile=0 seconds=0", "7.1", "7.2"]
