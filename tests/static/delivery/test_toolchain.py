"""The tests use what ships, on a cluster that can run here."""

import io
import os
import sys
import tarfile

import pytest

from dev import SetupError
from dev.host import backend
from dev.toolchain import builder, history

DENIED = "echo 'unshare: Operation not permitted' >&2; exit 1"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets the user, CLUSTER, and what `docker` and `unshare` do."""

    def set_up(uid, cluster="", docker="echo Ubuntu", unshare="true"):
        for name, script in {"docker": docker, "unshare": unshare, "apt-get": "true"}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setenv("CLUSTER", cluster)
        monkeypatch.setattr(os, "geteuid", lambda: uid)

    backend.chosen.cache_clear()
    yield set_up
    backend.chosen.cache_clear()


def test_the_tests_run_on_the_python_of_the_image():
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    assert builder.default_base().startswith(f"python:{version}-"), "run `make check`, which replaces .venv"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"uid": 0}, "sealed"),
        ({"uid": 0, "cluster": "kind"}, "kind"),
        ({"uid": 0, "unshare": DENIED}, "kind"),
        ({"uid": 1000}, "kind"),
    ],
)
def test_the_sealed_cluster_is_preferred_where_it_can_run(machine, settings, expected):
    machine(**settings)
    assert backend.chosen() == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"uid": 0, "cluster": "k3d"}, "CLUSTER is 'k3d'; it must be sealed, kind or unset"),
        ({"uid": 1000, "cluster": "sealed"}, "sealed cluster cannot run here: it needs root$"),
        ({"uid": 0, "cluster": "sealed", "unshare": DENIED}, "namespaces, .* Operation not permitted"),
        ({"uid": 0, "cluster": "kind", "docker": "echo no daemon; exit 1"}, "Docker engine, .* no daemon"),
        ({"uid": 1000, "docker": "echo Docker Desktop"}, "needs root\nThe kind cluster .* Docker Desktop"),
    ],
)
def test_a_cluster_that_cannot_run_says_why(machine, settings, message):
    machine(**settings)
    with pytest.raises(SetupError, match=message):
        backend.chosen()


def test_forbidden_user_namespaces_are_reported_with_the_fix(machine):
    machine(uid=1000, unshare=DENIED)
    with pytest.raises(SetupError, match=r"sysctl kernel\.apparmor_restrict_unprivileged_userns=0"):
        backend.check_user_namespaces()


def test_an_archive_for_kind_has_no_oci_index(tmp_path):
    with tarfile.open(tmp_path / "saved.tar", "w") as saved:
        for name in ("blobs/sha256/a", "index.json", "manifest.json", "oci-layout"):
            member = tarfile.TarInfo(name)
            member.size = len(name)
            saved.addfile(member, io.BytesIO(name.encode()))
    builder.copy_without_oci_index(tmp_path / "saved.tar", tmp_path / "image.tar")
    with tarfile.open(tmp_path / "image.tar") as image:
        assert [image.extractfile(each).read() for each in image] == [b"blobs/sha256/a", b"manifest.json"]


def test_a_commit_that_the_clone_lacks_is_reported_with_the_fix(tmp_path):
    with pytest.raises(SetupError, match=r"commit 1111111.* `git fetch --unshallow`"):
        history.export("1" * 40, tmp_path)
