"""The launcher runs a command as if it were not there."""

import json
import os
import signal
import subprocess
import sys

import pytest

from dev.host.waiting import holds, wait_for
from trainwarden.protocol import layout

NO_HOLD = ["--hold=0"]
SHOW = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"


def test_arguments_arrive_exactly(bare_pod):
    arguments = ["", "two words", "--", "--no-hook", "$HOME", "a\nb", "'\"\\", "é*"]
    bare_pod.start(sys.executable, "-c", SHOW, *arguments)
    assert bare_pod.exit_code() == 0
    assert json.loads(bare_pod.stdout())[0] == arguments
    assert bare_pod.stderr() == ""


@pytest.mark.parametrize("hook", [True, False])
def test_the_environment_changes_only_by_what_the_hook_and_prompt_logs_need(bare_pod, hook):
    own = {"a.b": "dotted", "EMPTY": "", "LINES": "one\ntwo", "with space": "=x="}
    bare_pod.start("/usr/bin/env", "-0", env=own, options=[] if hook else ["--no-hook"])
    assert bare_pod.exit_code() == 0
    seen = dict(entry.split("=", 1) for entry in bare_pod.stdout().split("\0")[:-1])
    for_the_hook = {
        "PYTHONPATH": str(bare_pod.root / layout.HOOK_DIR),
        "LD_PRELOAD": str(bare_pod.root / layout.PRELOAD_LIBRARY),
        layout.ROOT_VARIABLE: str(bare_pod.root),
    }
    assert seen == {
        **own,
        "PATH": os.environ["PATH"],
        layout.ATTEMPT_VARIABLE: "1",
        layout.PROGRESS_VARIABLE: str(bare_pod.progress_file),
        "TRAINWARDEN_RESUME": "",
        "PYTHONUNBUFFERED": "1",
        **(for_the_hook if hook else {}),
    }


@pytest.mark.parametrize("is_init", [True, False])
@pytest.mark.parametrize(
    ("script", "code"),
    [("exit 0", 0), ("exit 2", 2), ("exit 255", 255), ("kill -KILL $$", 137), ("kill 0", 143)],
)
def test_the_exit_code_is_the_commands(bare_pod, script, code, is_init):
    bare_pod.start("sh", "-c", script, options=NO_HOLD, is_init=is_init)
    assert bare_pod.exit_code() == code


@pytest.mark.parametrize(
    ("program", "code", "cause"),
    [("no-such-program", 127, "No such file"), ("/dev/null", 126, "Permission denied")],
)
def test_a_command_that_cannot_run_is_named(bare_pod, program, code, cause):
    bare_pod.start(program, options=NO_HOLD)
    assert bare_pod.exit_code() == code
    assert bare_pod.stderr().startswith(f"cannot run {program}: {cause}")


def test_signal_masks_and_open_files_are_as_they_would_have_been(bare_pod):
    ignore = ["env", "--ignore-signal=HUP,CHLD", "--block-signal=USR2"]
    show = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    bare_pod.start(*show, through=ignore, is_init=False)
    assert bare_pod.exit_code() == 0
    assert bare_pod.stdout() == subprocess.check_output([*ignore, *show], text=True)

    (bare_pod.root / "stdout").unlink()
    bare_pod.start("ls", "/proc/self/fd")
    assert bare_pod.exit_code() == 0
    assert bare_pod.stdout().split() == ["0", "1", "2", "3"]  # the last is the listing's own


def test_signals_are_passed_on_once_each(bare_pod):
    names = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGWINCH", "SIGRTMIN", "SIGTERM"]
    program = f"""
import signal, sys
wanted = [signal.Signals[name] for name in {names}]
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    print(number.name, flush=True)
print(number.name)
sys.exit(7)
"""
    bare_pod.start(sys.executable, "-c", program)
    wait_for(bare_pod.stdout)
    for name in names:
        os.kill(bare_pod.launcher_pid, signal.Signals[name])
        wait_for(bare_pod.stdout, lambda text, name=name: name in text)
    assert bare_pod.exit_code(timeout=30) == 7  # with no hold, since the pod is going away
    assert bare_pod.stdout().split() == ["ready", *names]


def test_orphans_are_reaped(bare_pod):
    bare_pod.start("sh", "-c", "for i in 1 2 3 4 5; do (true &); done; echo ready; exec sleep 600")
    wait_for(bare_pod.stdout)
    pid = bare_pod.launcher_pid
    with open(f"/proc/{pid}/task/{pid}/children") as children:
        wait_for(lambda: os.pread(children.fileno(), 4096, 0).split(), lambda pids: len(pids) == 1)


def test_after_a_crash_it_holds_until_told_to_go(bare_pod):
    bare_pod.start("sh", "-c", "exit 3")
    wait_for(bare_pod.report, lambda report: report and report.exit_code == 3)
    holds(lambda: bare_pod.is_running, seconds=1)
    os.kill(bare_pod.launcher_pid, signal.SIGTERM)
    assert bare_pod.exit_code(timeout=30) == 3


def test_it_trains_on_when_its_files_are_gone(bare_pod):
    script = "rm -r shared/state shared/records progress command; sleep 1.2; exec \"$0\" -c 'print(42)'"
    bare_pod.start("sh", "-c", script, sys.executable)
    assert bare_pod.exit_code() == 0
    assert (bare_pod.stdout(), bare_pod.stderr()) == ("42\n", "")


def test_installing_again_leaves_a_running_trainer_alone(bare_pod, payload):
    bare_pod.start("sh", "-c", 'echo kept >> "$TRAINWARDEN_PROGRESS"; echo ready; sleep 600')
    wait_for(bare_pod.stdout)
    subprocess.run([payload / "launcher", "--install", bare_pod.root], check=True)
    assert bare_pod.is_running
    assert bare_pod.progress_file.read_text() == "kept\n"


def test_misuse_is_explained(payload, tmp_path):
    launcher = payload / "launcher"
    for arguments in ([], ["--"], ["--unknown", "--", "true"]):
        result = subprocess.run([launcher, *arguments], capture_output=True, text=True)
        assert (result.returncode, result.stderr[:6]) == (2, "usage:")
    result = subprocess.run([launcher, "--install", tmp_path / "absent"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "absent: No such file or directory" in result.stderr
