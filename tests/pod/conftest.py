"""The launcher, hook and collector as plain processes, with no cluster."""

import contextlib
import itertools

import pytest

from dev.local.job import LocalJob
from dev.local.pod import SANITIZED, LocalPod, build_payload
from dev.toolchain import tools


@pytest.fixture(scope="session")
def payload(tmp_path_factory):
    """Every test runs the launcher under the address and undefined-behaviour sanitizers."""
    return build_payload(tmp_path_factory.mktemp("payload"), SANITIZED)


@pytest.fixture
def new_pod(payload, tmp_path):
    numbers, pods = itertools.count(), []
    with contextlib.ExitStack() as stack:

        def make():
            pods.append(stack.enter_context(LocalPod(payload, tmp_path / f"pod-{next(numbers)}")))
            return pods[-1]

        yield make
    for log in (path.read_text(errors="replace") for path in tmp_path.glob("pod-*/stderr")):
        assert "Sanitizer" not in log and "runtime error:" not in log, log
    for pod in pods:
        assert "starting afresh" not in pod.collector.log()


@pytest.fixture
def bare_pod(new_pod):
    """With no collector."""
    return new_pod()


@pytest.fixture
def pod(bare_pod):
    bare_pod.start_collector()
    return bare_pod


@pytest.fixture(scope="session")
def torch_python():
    return tools.environment("pytorch") / "bin/python"


@pytest.fixture(
    params=["3.8", *(pytest.param(f"3.{minor}", marks=pytest.mark.long) for minor in range(9, 14)), "3.14"]
)
def python(request):
    return tools.environment(f"python{request.param}") / "bin/python"


@pytest.fixture
def new_job(payload, tmp_path):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda workers=1: stack.enter_context(
            LocalJob(payload, tmp_path / f"job-{next(numbers)}", workers)
        )
    for log in (path.read_text(errors="replace") for path in tmp_path.glob("job-*/pod-*/stderr")):
        assert "Sanitizer" not in log and "runtime error:" not in log and "the hook is off" not in log, log


@pytest.fixture
def job(new_job):
    return new_job()
