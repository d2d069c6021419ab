"""What Argo CD makes of our resources. Its own Lua interpreter runs the health checks."""

import json
import os
import re

import pytest

from dev import REPO
from dev.host.processes import run
from dev.toolchain import tools

CHECKS = REPO / "deploy/argocd/health.yaml"
WAITING = "Progressing: Waiting for the operator."


@pytest.fixture
def health(tmp_path):
    def health(kind, status, spec=None, group="trainwarden.dev"):
        obj = {"apiVersion": f"{group}/v1alpha1", "kind": kind, "metadata": {"name": "a", "generation": 2}}
        obj |= {"spec": spec or {}, "status": {"observedGeneration": 2, **status}}
        (tmp_path / "object.json").write_text(json.dumps(obj))
        command = ["admin", "settings", "resource-overrides", "health", tmp_path / "object.json"]
        settings = f"--argocd-cm-path={CHECKS}"
        output = run([tools.program("argocd"), *command, settings], env={"KUBECONFIG": os.devnull})
        return ": ".join(line.partition(": ")[2] for line in output.splitlines())

    return health


def job(phase, reason, message="why"):
    conditions = [{"reason": "Unfinished"}, {"reason": reason, "message": message}]
    return {"phase": phase, "reason": reason, "conditions": conditions}


@pytest.mark.parametrize(
    ("status", "action", "expected"),
    [
        ({"observedGeneration": -1}, "Restart", WAITING),
        ({"observedGeneration": 1, "phase": "Succeeded"}, "Restart", WAITING),
        ({"phase": "Succeeded"}, "Restart", "Healthy: All workers have finished."),
        ({"phase": "Pending"}, "Restart", "Progressing: Pending"),
        (job("Running", "Advancing", ""), "Restart", "Progressing: Running: Advancing"),
        (job("Running", "Stalled"), "Restart", "Progressing: Stalled: why"),
        (job("Running", "Stalled"), "Alert", "Degraded: Stalled: why"),
        (job("Starting", "ImagePullFailed"), "Restart", "Degraded: ImagePullFailed: why"),
        (job("Suspended", "Suspended"), "Restart", "Suspended: Suspended: why"),
        (job("Failed", "FatalExitCode"), "Restart", "Degraded: FatalExitCode: why"),
    ],
)
def test_a_training_job(health, status, action, expected):
    assert health("TrainingJob", status, {"stall": {"action": action}}) == expected


@pytest.mark.parametrize(
    ("generation", "ready", "expected"),
    [
        (1, "True", WAITING),
        (2, "True", "Healthy: Cause: why"),
        (2, "False", "Degraded: Cause: why"),
        (2, "Unknown", "Progressing: Cause: why"),
    ],
)
def test_a_monitor(health, generation, ready, expected):
    conditions = [{"type": "Ready", "status": ready, "reason": "Cause", "message": "why"}]
    assert health("GPUMonitor", {"observedGeneration": generation, "conditions": conditions}) == expected


@pytest.mark.parametrize(("phase", "expected"), [("Running", "Progressing: "), ("Succeeded", "Healthy: ")])
def test_an_application_is_not_healthy_in_the_middle_of_a_sync(health, phase, expected):
    status = {"health": {"status": "Healthy"}, "operationState": {"phase": phase}}
    assert health("Application", status, group="argoproj.io") == expected


@pytest.mark.parametrize("path", sorted(REPO.glob("crds/*")), ids=lambda path: path.stem)
def test_a_crd_has_nothing_that_the_server_drops(path):
    """Argo CD would call it OutOfSync."""
    assert set(re.findall(r"(\S+): (?:\{\}|\[\]|''|null)$", path.read_text(), re.MULTILINE)) <= {
        "default",
        "status",
    }
