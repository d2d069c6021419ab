"""Objects that an earlier operator wrote, and what its pods still send, are read as they were meant."""

import dataclasses
import json

import pytest

from dev.cluster.operators import CHART
from dev.host.processes import run
from dev.toolchain import tools
from tests.static.compatibility.samples import FOLDER, lost, of_kind
from trainwarden.api.gpumonitor import parse_monitor
from trainwarden.api.names import POWER_ANNOTATION
from trainwarden.api.trainingjob import parse_training_job
from trainwarden.collector.progress import Line, parse_line
from trainwarden.decisions.job.prerequisites import checkpoint_claim_name
from trainwarden.model import children
from trainwarden.model.cluster import Node
from trainwarden.model.power import power_state_of
from trainwarden.protocol import profiles, stacks
from trainwarden.protocol.measurements import MeasurementReport
from trainwarden.protocol.state import WorkerState

PARSERS = {"TrainingJob": parse_training_job, "GPUMonitor": parse_monitor}
OURS = of_kind(*PARSERS)


@pytest.mark.parametrize("body", OURS.values(), ids=list(OURS))
def test_a_stored_object_is_read_and_loses_nothing(body):
    read = PARSERS[body["kind"]](body)
    assert read.problem == ""
    assert lost(body["spec"], read.spec.to_json()) + lost(body["status"], read.status.to_json()) == []


def test_a_placed_job_keeps_its_pods_and_its_claim():
    placed = [job for job in map(parse_training_job, of_kind("TrainingJob").values()) if job.status.placement]
    assert placed
    for job in placed:
        name, status = job.meta.name, job.status
        assert job.spec.pod_digest == status.placement.shape
        assert children.job_name(name, status.placements) == status.placement.job_name
        assert (
            not status.checkpoints or checkpoint_claim_name(name, job.spec) == status.checkpoints.claim_name
        )


@pytest.mark.parametrize("node", of_kind("Node").values(), ids=list(of_kind("Node")))
def test_a_node_that_was_turned_off_is_still_known(node):
    written = json.loads(node["metadata"]["annotations"][POWER_ANNOTATION])
    assert lost(written, power_state_of(Node.from_body(node)).to_json()) == []


@pytest.mark.parametrize(("name", "kind"), [("state", WorkerState), ("measurements", MeasurementReport)])
def test_a_running_collector_is_understood(name, kind):
    reply = (FOLDER / f"pod/{name}.json").read_bytes()
    assert lost(json.loads(reply), dataclasses.asdict(kind.decode(reply))) == [".version"]


def test_a_running_launcher_and_a_script_are_understood():
    log = (FOLDER / "pod/log.txt").read_text()
    (stack,), (profile,) = stacks.parse(log, 1), profiles.parse(log, 7)
    assert (stack.rank, stack.activity, stack.frames[-1].function) == (3, stacks.Activity.RUNNING, "<module>")
    assert (profile.rank, profile.stacks[0].frames[-1].function) == (3, "step")
    line = b'{"step": 1, "total": 5, "loss": 0.3, "pause": "3h", "grad_norm": 2, "lr": 0.1, "own": 4}'
    assert parse_line(line) == Line(1, 5, 0.3, 10800, 2, 0.1, (("own", 4),))


def test_an_earlier_values_file_still_renders():
    values = f"--values={FOLDER / 'stored-values.yaml'}"
    assert "example.com/trainwarden:0.1.0" in run(
        [tools.program("helm"), "template", "release", CHART, values]
    )
