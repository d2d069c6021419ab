"""An installed trainwarden works with no checkout beside it."""

import ast
import re
import shutil
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from dev import REPO
from dev.cluster.operators import LocalOperator
from dev.host.processes import free_port, run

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
    """pip and the locked dependencies of a plain install: no extras, and no development tools."""
    folder = tmp_path_factory.mktemp("venv")
    run([sys.executable, "-m", "venv", folder])
    lists = [
        f"--requirements={REPO / 'pyproject.toml'}",
        f"--constraints={REPO / 'requirements/runtime.txt'}",
    ]
    run([UV, "pip", "install", f"--python={folder}", *lists], timeout=600)
    return folder


@pytest.mark.parametrize("package", [wheel, git_url])
def test_a_plain_install_works_and_names_the_extras_that_it_lacks(
    package, venv, api, operator_kubeconfig, tmp_path
):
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
    assert not re.search("azure|google.auth|opentelemetry", run([venv / "bin/pip", "freeze"]))

    # Every endpoint is a closed port on loopback, should a library be there after all.
    closed = f"127.0.0.1:{free_port()}"
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{closed}",
        "AZURE_AUTHORITY_HOST": f"https://{closed}",
        **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), closed),
    }
    log = tmp_path / "operator.log"
    with LocalOperator(operator_kubeconfig, log, venv / "bin/trainwarden") as operator:
        operator.stop()
        operator.start(env=env)
        spec = {"image": "none", "command": ["true"], "accelerators": [{"vendor": "CPU"}]}
        job = {"apiVersion": "trainwarden.dev/v1alpha1", "kind": "TrainingJob", "metadata": {"name": "a"}}
        api.apply({**job, "spec": spec})
        api.wait("TrainingJob", "a", lambda job: job["status"]["observedGeneration"] == 1)
        for cloud, extra in (("Google", "gke"), ("Azure", "aks")):
            spec = {"prometheus": {"url": f"https://{closed}", "identity": cloud}}
            api.apply({**job, "kind": "GPUMonitor", "metadata": {"name": extra}, "spec": spec})
            api.wait(
                "GPUMonitor", extra, lambda monitor, extra=extra: f"`{extra}` extra" in str(monitor["status"])
            )
            api.delete("GPUMonitor", extra)
        operator.stop()
    assert "`tracing` extra" in log.read_text()
    assert "Traceback" not in log.read_text()


def imported_modules(with_tracer):
    left_out = {"inject"} if with_tracer else {"inject", "tracer"}  # the hook runs among the user's packages
    for file in (REPO / "operator").rglob("*.py"):
        if not left_out & set(file.relative_to(REPO).parts):
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("with_tracer", [False, True], ids=["wheel", "tracer-image"])
def test_the_declared_dependencies_are_exactly_those_imported(with_tracer):
    owners = {
        str(file).removesuffix(".py").removesuffix("/__init__").replace("/", "."): package.name
        for package in metadata.distributions()
        for file in package.files
        if file.suffix == ".py"
    }
    imported = {
        owners.get(module) or owners[module.rpartition(".")[0]]
        for module in imported_modules(with_tracer)
        if module.partition(".")[0] not in {*sys.stdlib_module_names, "trainwarden"}
    }
    settings = tomllib.loads((REPO / "pyproject.toml").read_text())
    project = settings["project"]
    extras = [
        each for name, group in project["optional-dependencies"].items() if name != "all" for each in group
    ]
    extras += settings["dependency-groups"]["tracer"] if with_tracer else []
    declared = {re.match(r"[-\w]+", each)[0] for each in project["dependencies"] + extras}
    assert declared == {name.lower().replace("_", "-") for name in imported}
