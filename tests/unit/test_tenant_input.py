"""Bounds on what a tenant writes, in a spec and from a pod."""

import dataclasses
import json
import re
from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dev import REPO
from tests.static.docs import pages
from tests.support.jobs import training_job
from tests.unit.job.fleets import fleet_of, run_round
from tests.unit.job.world import World, training
from trainwarden.api import gpumonitor, trainingjob
from trainwarden.api.base import MAX_MESSAGE
from trainwarden.api.job_status import Target
from trainwarden.api.meta import Meta, Owner
from trainwarden.api.schema import root_schema
from trainwarden.api.trainingjob import parse_training_job
from trainwarden.clients import deep_json
from trainwarden.manifests.pod import JobInputs, PodSettings, child_labels, pod_template
from trainwarden.model.cluster import Demand, Pod
from trainwarden.protocol.state import WorkerState

BOUNDS = {"string": "maxLength", "array": "maxItems", "integer": "maximum", "object": "maxProperties"}


def fields(schema, path="spec"):
    yield path, schema
    for name, field in schema.get("properties", {}).items():
        yield from fields(field, f"{path}.{name}")
    if inner := schema.get("items") or schema.get("additionalProperties"):
        yield from fields(inner, f"{path}[]")


def spec_fields(definition):
    return dict(fields(root_schema(definition)["properties"]["spec"]))


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 0)


def holds_nothing(field):
    """An object with no properties, of which the API server keeps no field."""
    ways_in = {"additionalProperties", "x-kubernetes-preserve-unknown-fields"}
    return field.get("type") == "object" and not field.keys() & ways_in


@pytest.mark.parametrize(
    "definition", [trainingjob.DEFINITION, gpumonitor.DEFINITION], ids=["job", "monitor"]
)
def test_the_api_server_bounds_every_field_that_it_can_look_into(definition):
    unbounded = {
        path
        for path, field in spec_fields(definition).items()
        if field.get("type") != "boolean"
        and not field.keys() & {"enum", "properties", *BOUNDS.values()}
        and not holds_nothing(field)
    }
    open_objects = {"template.spec", "envFrom[]", "env[].valueFrom", "accelerators[].env[].valueFrom"}
    assert unbounded <= {f"spec.{path}" for path in open_objects}


def test_the_limits_in_the_manual_are_the_api_servers():
    known, stated = spec_fields(trainingjob.DEFINITION), {}
    for names, limit in pages.rows(REPO / "docs/security.md", "Field"):
        stated |= dict.fromkeys(re.findall(r"`(\S+)`", names), int(limit.split()[0].replace(",", "")))
    real = {name: known[f"spec.{name}"] for name in stated}
    assert stated and stated == {name: field[BOUNDS[field["type"]]] for name, field in real.items()}


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"template": {"spec": {"a": [0] * 4999}}}, ""),
        ({"template": {"spec": {"a": [0] * 5000}}}, "spec.template.spec: must hold at most 5000 values"),
        ({"template": {"spec": {"a": nested(31)}}}, ""),
        ({"template": {"spec": {"a": nested(32)}}}, "spec.template.spec: must be nested at most 32 deep"),
        ({"envFrom": [{"a": nested(16)}]}, "spec.envFrom.0: must hold at most 16 values"),
        ({"env": [{"name": "A", "valueFrom": {"a": nested(16)}}]}, "spec.env.0.valueFrom: must hold"),
        ({"stall": {"logPattern": r"\pL+ (?P<step>\d+).{0,200}"}}, ""),
        ({"stall": {"logPattern": r"\pL{50}"}}, "spec.stall.logPattern: is too large once compiled"),
        ({"resources": {"limits": {"cpu": [1]}}}, "spec.resources.limits.cpu"),
    ],
)
def test_the_operator_bounds_the_rest(spec, problem):
    job = parse_training_job(training_job(**spec))
    assert job.problem.startswith(problem) and (job.spec is None) == bool(problem)


def test_a_template_cannot_multiply_the_work_of_merging_it():
    def build(**pod):
        job = parse_training_job(training_job(template={"spec": pod}))
        return pod_template(JobInputs(job.meta, job.spec, PodSettings("image"), Target(choice=0), "job-1"))

    with pytest.raises(ValueError, match="containers has 2 entries named trainer"):
        build(containers=[{"name": "trainer"}] * 2)
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{}] * 65}}
    with pytest.raises(ValueError, match="at most 64 entries"):
        build(affinity={"nodeAffinity": required})


def test_json_of_any_depth_is_read_and_only_its_depths_are_lost():
    deep = '{"[": ["\\\\", "\\"]",' * 20_000 + "0" + "]}" * 20_000
    read = deep_json.loads(f'{{"before": "[[", "deep": {deep}, "again": {deep}, "after": [1]}}'.encode())
    assert (read["before"], read["deep"]["["][:2], read["after"]) == ("[[", ["\\", '"]'], [1])
    assert "must be nested" in parse_training_job(training_job(template={"spec": read})).problem
    with pytest.raises(ValueError):
        deep_json.loads(b"[" * 20_000)


@pytest.mark.parametrize(
    ("applied", "problem"),
    [
        ('{"spec": {"gpus_per_worker": 8}}', "spec.gpus_per_worker (did you mean gpusPerWorker?)"),
        ('{"spec": {"tolerations": []}}', "spec.tolerations (move it to spec.template.spec.tolerations)"),
        (
            '{"spec": {"template": {"volumes": []}}}',
            "template.volumes (move it to spec.template.spec.volumes",
        ),
        ('{"spec": {"workers": 2}}', ""),  # known, and since removed by a patch
        ('{"spec": {"ofANewerRelease": 1}}', ""),
        ('{"spec": {"template": {"spec": {"anything": 1}}}, "metadata": {"name": "job"}}', ""),
        ('{"spec": {"accelerators": "CUDA", "stall": [1]}}', ""),
        ("[" * 5000, ""),
        ("not JSON", ""),
    ],
    ids=lambda text: text[:30],
)
def test_only_a_field_that_was_dropped_makes_a_spec_invalid(applied, problem):
    body = training_job(ofANewerRelease=1, template={"spec": {}})
    body["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": applied}
    job = parse_training_job(body)
    assert problem in job.problem and (job.spec is None) == bool(problem)


def test_gpus_are_not_counted_as_a_jobs_own_because_their_holder_wears_its_labels():
    world = World(workers=1, gpusPerWorker=8)
    world.reconcile()
    for namespace, owner, fits in (
        ("team", "Job", True),
        ("team", "Deployment", False),
        ("other", "Job", False),
    ):
        meta = Meta("pod", namespace, labels=child_labels(world.meta), owner=Owner("v1", owner, "a", "b"))
        fleet = fleet_of([world.nodes["n0"]], [Pod(meta, Demand({"nvidia.com/gpu": 8}), "n0", "Running")])
        assert run_round(fleet, [world.pending_job]).allocations[world.meta.key].fits == fits


EXTREMES = st.sampled_from([0, 1, 255, 1e-320, 10 * 365 * 86400, 2**53, -1e308, True, None])
STATE_FIELDS = st.sampled_from([field.name for field in dataclasses.fields(WorkerState)])
LOGS = st.lists(st.sampled_from(["\x1b[2J", "\x07\u202e", "\r", "\n", "{0}%s", "x" * 3000])).map("".join)


def is_accepted(name, value):
    try:
        return bool(WorkerState.decode(json.dumps({"version": 1, name: value}).encode()))
    except ValueError:
        return False


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(STATE_FIELDS, EXTREMES), min_size=10, max_size=40), LOGS)
def test_whatever_a_pod_says_or_logs_the_status_stays_small_and_plain(said, log):
    world = training()
    reply = json.loads(world.workers[0].state.encode()) | dict(each for each in said if is_accepted(*each))
    world.workers[0].state, world.logs = WorkerState.decode(json.dumps(reply).encode()), {0: log}
    for _ in range(3):
        world.reconcile()
        world.now += 30
    assert len(json.dumps(world.status.to_json(), allow_nan=False)) < 16 * 1024
    for message in (each.message for each in (*world.status.conditions, *world.status.history)):
        assert message.replace("\n", "").isprintable() and len(message) <= MAX_MESSAGE
