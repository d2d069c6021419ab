"""Runs the plugin as a user does: through kubectl, into a pipe or on a terminal."""

import contextlib
import json
import os
import pty
import subprocess
import sys
import termios
import threading
from pathlib import Path

import yaml

from dev.host.processes import spawn
from dev.host.waiting import wait_for
from dev.toolchain import tools


class User:
    def __init__(self, kubeconfig, folder):
        self.folder = folder
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(folder),
            "KUBECONFIG": str(kubeconfig),
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
        }

    @classmethod
    def of(cls, api, folder, name="admin", role=None):
        """With the namespace of `api` in its context, and only that role there if one is named."""
        config = yaml.safe_load(api.kubeconfig.read_text())
        config["contexts"][0]["context"]["namespace"] = api.namespace
        if role:
            api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
            api.apply(
                {
                    "apiVersion": "rbac.authorization.k8s.io/v1",
                    "kind": "RoleBinding",
                    "metadata": {"name": name},
                    "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
                    "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": api.namespace}],
                }
            )
            config["users"][0]["user"] = {"token": api.kubectl("create", "token", name).strip()}
        (folder / f"{name}.kubeconfig").write_text(json.dumps(config))
        return cls(folder / f"{name}.kubeconfig", folder)

    def _start(self, arguments, **streams):
        # A test run in the background would pass its deafness to Ctrl-C on.
        command = ["env", "--default-signal=INT", tools.program("kubectl"), "trainwarden", *arguments]
        return spawn(command, env=self.env, cwd=self.folder, **streams)

    def run(self, *arguments, code=0):
        """Its output, and then its errors."""
        return "".join(self._output_and_errors(arguments, code))

    def _output_and_errors(self, arguments, code):
        __tracebackhide__ = True
        with self._start(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
            try:
                output, errors = child.communicate(timeout=240)
            finally:
                child.kill()
        assert child.returncode == code and "Traceback" not in errors, output + errors
        assert all(char.isprintable() or char == "\n" for char in output + errors)
        return output, errors

    def json(self, *arguments, code=0):
        return json.loads(self._output_and_errors([*arguments, "-o", "json"], code)[0])

    @contextlib.contextmanager
    def on_terminal(self, *arguments):
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (60, 100))
        with self._start(arguments, stdin=theirs, stdout=theirs, stderr=theirs) as child:
            os.close(theirs)
            try:
                yield Screen(child, ours)
            finally:
                child.kill()


class Screen:
    def __init__(self, child, terminal):
        self.child = child
        self._seen = b""
        threading.Thread(target=self._read, args=[terminal], daemon=True).start()

    def _read(self, terminal):
        with contextlib.suppress(OSError), open(terminal, "rb", buffering=0) as stream:
            while piece := stream.read(65536):
                self._seen += piece

    def wait_for(self, words, times=1):
        __tracebackhide__ = True
        return wait_for(
            lambda: self._seen.decode(errors="replace"), lambda seen: seen.count(words) >= times, 120, words
        )
