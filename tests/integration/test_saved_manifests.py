"""Manifests as people save and type them give what was meant, or a refusal that names the cause."""

import json

import pytest

from dev import SetupError
from dev.cluster.api import condition
from tests.support.jobs import bound_pods, message_of
from tests.support.monitor.objects import wait_condition
from trainwarden.api.gpumonitor import parse_monitor
from trainwarden.api.trainingjob import parse_training_job

JOB = r"""apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: job
spec:
  image: example.com/train:1
  command: [sh, -c]
  args:
    - |
      cd /données
      python train.py
  accelerators:
    - vendor: rocm
      minMemory: 80G
  resources:
    requests:
      cpu: 0.5
      memory: 16Gi
  stall:
    timeout: 10m
    logPattern: |
      step (?P<step>\d+)
  runID: first
"""
MONITOR = """apiVersion: trainwarden.dev/v1alpha1
kind: GPUMonitor
metadata:
  name: gpus
spec:
  prometheus:
    url: http://127.0.0.1:1
  idle:
    belowPercent: 5
    for: 10m
  dryRun: true
"""
LAX = "--validate=false"

MISTAKES = [
    (JOB, "timeout: 10m", "timeout: 600", "spec.stall.timeout in body must be of type string"),
    (JOB, "timeout: 10m", "timeout: 10 min", "such as 90s, 10m"),
    (JOB, "runID: first", "checkpoints: {size: 100GB}", "such as 80Gi or 500G (not GB)"),
    (JOB, "minMemory: 80G", "minMemory: 80", "minMemory in body must be of type string"),
    (JOB, "memory: 16Gi", "memory: 16GB", "spec.resources.requests.memory in body should match"),
    (JOB, "runID: first", "runID: 1.10", "spec.runID in body must be of type string"),
    (MONITOR, "belowPercent: 5", "belowPercent: 0.05", "spec.idle.belowPercent"),
    (MONITOR, "dryRun: true", 'dryRun: "true"', "spec.dryRun in body must be of type boolean"),
]


@pytest.fixture
def apply(api, tmp_path):
    def apply(content, *flags):
        path = tmp_path / "manifest.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return api.kubectl("apply", f"--filename={path}", "--output=json", *flags)

    return apply


def refusal(apply, text, *flags):
    with pytest.raises(SetupError) as refused:
        apply(text, *flags)
    return str(refused.value)


def test_line_ends_and_byte_order_marks_change_nothing(apply):
    def spec_of(content, parse):
        return parse(json.loads(apply(content, "--dry-run=server"))).spec

    windows = JOB.replace("\n", "\r\n")
    for content in (JOB, windows, JOB.encode("utf-8-sig"), windows.encode("utf-16")):
        spec = spec_of(content, parse_training_job)
        assert spec.args == ["cd /données\npython train.py\n"]
        assert (spec.stall.log_pattern, spec.stall.timeout.seconds) == (r"step (?P<step>\d+)", 600)
    assert spec_of(MONITOR.replace("\n", "\r\n").encode("utf-8-sig"), parse_monitor).dry_run


def test_a_wrong_value_is_refused_even_for_a_lax_client(apply):
    for text, right, wrong, words in MISTAKES:
        assert words in refusal(apply, text.replace(right, wrong), LAX)


def test_a_misspelt_field_is_refused_by_kubectl_and_by_server_side_apply(apply):
    for flags in ([], ["--server-side", LAX]):
        assert "spec.stall.timout" in refusal(apply, JOB.replace("timeout", "timout"), *flags)


def test_what_a_lax_client_lets_the_server_drop_is_reported_and_once_mended_runs_as_meant(
    api, control_plane, operator, apply
):
    for name, memory in (("small", "64G"), ("large", "80G")):
        control_plane.add_node(name, "ROCm", labels={"amd.com/gpu.vram": memory})
    apply(JOB.replace("minMemory: 80G", "minMemory: 80G\n      model: MI300X") + "workers: 2\n", LAX)
    apply(MONITOR.replace("dryRun", "dryrun"), LAX)
    message = message_of(api, "SpecApplied", "InvalidSpec")
    assert "field spec.accelerators[0].model (did you mean models?); the unknown field workers." in message
    assert "spec.dryrun (did you mean dryRun?)" in wait_condition(api, "Ready", "InvalidSpec")["message"]
    assert not api.list("Job")

    # Neither changes a stored spec, and so neither makes a new generation.
    apply(JOB, LAX)
    apply(MONITOR.replace("  dryRun: true\n", ""), LAX)
    wait_condition(api, "Ready", "Unreachable")
    (pod,) = bound_pods(api, 1)
    requests = pod["spec"]["containers"][0]["resources"]["requests"]
    assert (pod["spec"]["nodeName"], requests["cpu"], requests["amd.com/gpu"]) == ("large", "500m", "1")
    assert condition(api.get("TrainingJob", "job"), "SpecApplied")["reason"] == "Applied"
    assert [event["reason"] for event in api.events("job")].count("InvalidSpec") == 1
