"""An installed trainwarden works with no checkout beside it."""

import shutil
import sys
from pathlib import Path

import pytest

from dev import REPO
from dev.cluster.operators import LocalOperator
from dev.host.processes import run

UV = Path(sys.executable).with_name("uv")


def wheel(source):
    run([sys.executable, "-m", "build", "--no-isolation", source])  # by way of the source distribution
    return next(source.glob("dist/*.whl"))


def git_url(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Snapshot"]):
        run([*git, *step])
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """The locked run-time dependencies and pip, without the development tools."""
    folder = tmp_path_factory.mktemp("venv")
    run([sys.executable, "-m", "venv", folder])
    runtime = REPO / "requirements/runtime.txt"
    run([UV, "pip", "install", f"--python={folder}", f"--requirements={runtime}"], timeout=600)
    return folder


@pytest.mark.parametrize("package", [wheel, git_url])
def test_pip_install_gives_a_working_operator(package, venv, api, operator_kubeconfig, tmp_path):
    source = tmp_path / "source"
    for name in run(["git", "ls-files", "--cached", "--others", "--exclude-standard"], cwd=REPO).splitlines():
        if (REPO / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPO / name, source / name)
    run([venv / "bin/pip", "uninstall", "--yes", "trainwarden"])
    run([venv / "bin/pip", "install", package(source)], timeout=600)
    shutil.rmtree(source)

    where = run([venv / "bin/python", "-c", "import trainwarden; print(trainwarden.__file__)"], cwd=tmp_path)
    assert where.startswith(str(venv))
    assert "run" in run([venv / "bin/kubectl-trainwarden", "--help"])
    with LocalOperator(operator_kubeconfig, tmp_path / "operator.log", venv / "bin/trainwarden") as operator:
        spec = {"image": "none", "command": ["true"], "accelerators": [{"vendor": "CPU"}]}
        job = {"apiVersion": "trainwarden.dev/v1alpha1", "kind": "TrainingJob", "metadata": {"name": "a"}}
        api.apply({**job, "spec": spec})
        api.wait("TrainingJob", "a", lambda job: job["status"]["observedGeneration"] == 1)
        operator.stop()
