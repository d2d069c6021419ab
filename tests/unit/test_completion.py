"""What kubectl is told to offer, where no cluster is needed or none answers."""

import json
import os
import socket
import sys
import time

import pytest

from dev.toolchain import tools
from trainwarden.cli import completion, kubectl_complete


@pytest.fixture
def offered(monkeypatch, capfd, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("PATH", f"{tools.program('kubectl').parent}:{os.environ['PATH']}")

    def lines(*words):
        monkeypatch.setattr(sys, "argv", ["kubectl_complete-trainwarden", *words])
        kubectl_complete.main()
        output, errors = capfd.readouterr()
        assert errors == ""
        return output.splitlines()

    return lines


@pytest.fixture
def mute_server():
    """It accepts connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def write_kubeconfig(folder, server, user):
    config = {
        "current-context": "lab",
        "contexts": [
            {"name": name, "context": {"cluster": "c", "user": "u"}} for name in ("lab", "l\x1b[2J")
        ],
        "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{server.getsockname()[1]}"}}],
        "users": [{"name": "u", "user": user}],
    }
    (folder / "config").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("words", "lines"),
    [
        (["stac"], ["stacks", ":4"]),
        (["logs", "job", "--fo"], ["--follow", ":4"]),
        (["status", "-o", ""], ["json", "yaml", ":4"]),
        (["status", "--output=y"], ["yaml", ":4"]),
        (["status", "--kubeconfig", "a"], [":0"]),
        (["profile", "job", "--file", ""], [":0"]),
        (["no-such-command", "--no-such-flag", "x"], [":4"]),
        (["status", "-n", "Not A Namespace", "--wa"], ["--watch", ":4"]),
    ],
)
def test_commands_flags_and_their_values(offered, words, lines):
    assert [line.partition("\t")[0] for line in offered(*words)] == lines


def test_a_flag_comes_with_its_description(offered):
    assert offered("top", "--wa") == ["--watch\tRefresh every two seconds.", ":4"]


def test_contexts_need_no_cluster_and_stay_text(offered, tmp_path, mute_server):
    write_kubeconfig(tmp_path, mute_server, {"token": "fake"})
    assert offered("status", "--context", "l") == ["lab", ":4"]


ASKS_TO_LOG_IN = {
    "apiVersion": "client.authentication.k8s.io/v1beta1",
    "command": "sh",
    "args": ["-c", "echo Log in: >&2; sleep 60"],
}


@pytest.mark.parametrize("user", [{"token": "fake"}, {"exec": ASKS_TO_LOG_IN}])
def test_it_gives_up_in_silence_when_no_answer_comes(offered, monkeypatch, tmp_path, mute_server, user):
    monkeypatch.setattr(completion, "TIMEOUT", 0.5)
    write_kubeconfig(tmp_path, mute_server, user)
    began = time.monotonic()
    assert offered("logs", "") == [":4"]
    assert 0.5 <= time.monotonic() - began < 5


def test_it_offers_no_names_without_kubectl(offered, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert offered("logs", "") == [":4"]
