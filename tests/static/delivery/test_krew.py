"""The archive that krew installs, unpacked and linked as krew does it."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from dev.generate import krew, release
from dev.toolchain import tools

VERSION = version("trainwarden")
URL = "https://example.com/releases/v1"


def install(folder):
    """Returns the folder of links, and that of the plugin's files."""
    [platform] = yaml.safe_load((folder / "krew.yaml").read_text())["spec"]["platforms"]
    archive = folder / platform["uri"].removeprefix(f"{URL}/")
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == platform["sha256"]
    links, store = folder / "my krew/bin", folder / "my krew/store"
    with tarfile.open(archive) as packed:
        assert all(member.isfile() for member in packed)
        packed.extractall(store, filter="data")
    links.mkdir()
    (links / "kubectl-trainwarden").symlink_to(store / platform["bin"])
    (links / "kubectl_complete-trainwarden").symlink_to("kubectl-trainwarden")
    return links, store


def kubectl(path, *arguments, **variables):
    env = os.environ | {"PATH": os.pathsep.join(map(str, path))} | variables
    command = [tools.program("kubectl"), *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=500)


def test_without_python_it_says_so_and_completion_stays_silent(tmp_path):
    wheel = tmp_path / "trainwarden-1.2.3-py3-none-any.whl"
    wheel.touch()
    krew.build(wheel, "1.2.3", URL)
    links, _ = install(tmp_path)
    for program in ("readlink", "dirname"):
        (links / program).symlink_to(shutil.which(program))
    refused = kubectl([links], "trainwarden", "--version")
    assert (refused.returncode, refused.stdout) == (1, "") and "needs Python 3.11" in refused.stderr
    completed = kubectl([links], "__complete", "trainwarden", "")
    assert completed.stdout == ":0\n" and "Python" not in completed.stderr


@pytest.mark.long
def test_the_first_run_sets_it_up_and_a_failed_one_leaves_nothing(tmp_path):
    release.build(f"example.com/trainwarden:{VERSION}", URL, tmp_path)
    links, store = install(tmp_path)
    path, unpacked = [links, Path(sys.base_prefix, "bin"), "/usr/bin", "/bin"], set(store.iterdir())
    offline = kubectl(path, "trainwarden", "--version", PIP_NO_INDEX="1", PIP_FIND_LINKS=str(links))
    assert offline.returncode == 1 and "to retry" in offline.stderr and set(store.iterdir()) == unpacked
    first, second = (kubectl(path, "trainwarden", "--version") for _ in range(2))
    assert first.stdout == second.stdout == f"kubectl trainwarden, version {VERSION}\n", first.stderr
    assert "First run" in first.stderr and second.stderr == ""
    assert "no kubeconfig" in kubectl(path, "trainwarden", "top", KUBECONFIG=str(tmp_path / "none")).stderr
    assert kubectl(path, "__completeNoDesc", "trainwarden", "stac").stdout == "stacks\n:4\n"
