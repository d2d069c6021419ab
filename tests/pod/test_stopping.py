"""A stop reaches the trainer behind any wrapper, and what the trainer depends on outlives it."""

import sys

import pytest

from dev.host.waiting import holds, wait_for
from trainwarden.protocol import saving
from trainwarden.protocol.commands import Command

SAVES = """
import signal, sys, time
asked = []
signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
print("ready", flush=True)
while not asked:
    time.sleep(0.02)
time.sleep(1.2)
print("saved after", len(asked), flush=True)
"""
WITH_LOADER = """
import os, signal, sys, time, torch
asked = []
signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
batches = iter(torch.utils.data.DataLoader(range(10**6), num_workers=1))
while not asked:
    next(batches), optimizer.step(), time.sleep(0.02)
    print("ready", os.environ["RANK"], flush=True)
if os.environ["RANK"] == "0":
    for _ in range(20):
        next(batches), time.sleep(0.1)
    print("saved after", len(asked), flush=True)
sys.exit(3)
"""


@pytest.mark.parametrize(
    "wrapper",
    [
        "{train}",
        "{train}; echo published",
        "{train} 2>&1 | tee log | cat",
        "sh -c 'timeout 600 {train}' && echo published",
        "{train} & wait",
        "trap 'kill $!; wait' TERM; {train} & wait",
        "{python} -c 'import subprocess, sys; subprocess.run(sys.argv[1:]); print(\"published\")' {train}",
    ],
)
@pytest.mark.parametrize("hook", [True, False])
def test_the_trainer_gets_one_sigterm_and_time_to_save_and_the_script_does_not_go_on(bare_pod, wrapper, hook):
    progress = 'import os; open(os.environ["TRAINWARDEN_PROGRESS"], "a").write("{}\\n")\n'
    (bare_pod.root / "train.py").write_text(progress + SAVES)
    script = wrapper.format(train=f"{sys.executable} train.py", python=sys.executable)
    bare_pod.start("bash", "-c", script, options=[] if hook else ["--no-hook"])
    wait_for(bare_pod.stdout)
    bare_pod.terminate()
    assert bare_pod.exit_code(timeout=60) == 143
    assert bare_pod.stdout() == "ready\nsaved after 1\n"


def test_loaders_and_torchrun_outlive_a_rank_that_saves_after_another_has_left(pod, torch_python):
    (pod.root / "train.py").write_text(WITH_LOADER)
    pod.start(
        torch_python,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "train.py",
    )
    wait_for(pod.stdout, lambda text: "ready 0" in text and "ready 1" in text, timeout=180)
    pod.tell(Command(stop=1, grace=60))
    state = pod.wait(lambda state: state.stopped)
    assert "saved after 1" in pod.stdout(), pod.stderr()
    assert (state.exit_code, state.rank_exit_code) == (None, None)


def test_what_a_program_writes_as_it_is_stopped_counts_as_a_checkpoint(job):
    script = (
        "trap 'echo 7 > \"$TRAINWARDEN_CHECKPOINT_DIR/state\"; exit 0' TERM; echo ready; sleep 600 & wait"
    )
    [pod] = job.start("sh", "-c", script)
    wait_for(pod.stdout)
    pod.terminate()
    assert pod.exit_code() == 143
    state = pod.final_state()
    assert state.terminating and state.checkpoint_age is not None and state.exit_code is None


def test_pods_that_are_cut_off_end_before_their_replacements_start_and_not_otherwise(job):
    beats = job.folder / "beats"
    command = ["sh", "-c", f"while :; do echo $TRAINWARDEN_ATTEMPT >> {beats}; sleep 0.05; done"]
    [old] = job.start(*command)
    wait_for(beats.exists)
    holds(lambda: old.is_running, seconds=saving.FENCE_POLL_SECONDS)
    [new] = job.start(*command, env={saving.FENCE_VARIABLE: "1"})
    assert old.exit_code() == 137 and "newer pods of this job" in old.stderr()
    seen = wait_for(lambda: beats.read_text().split(), lambda seen: seen.count("2") > 50)
    assert seen == sorted(seen) and new.is_running


def test_a_fenced_trainer_overwrites_no_checkpoint_before_its_collector_notices(job, torch_python):
    script = """
import os, torch
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
path = os.environ["TRAINWARDEN_CHECKPOINT_DIR"] + "/model.pt"
for placed in (100, 101):
    optimizer.step()
    os.makedirs(os.environ["TRAINWARDEN_CHECKPOINT_INDEX"], exist_ok=True)
    open(f"{os.environ['TRAINWARDEN_CHECKPOINT_INDEX']}/PREFIX{placed}", "w").close()
    torch.save({"placed": placed}, path)
    print("saved", placed, flush=True)
""".replace("PREFIX", saving.FENCE_PREFIX)
    [pod] = job.start(torch_python, "-c", script, env={saving.PLACED_VARIABLE: "100"})
    assert pod.exit_code(timeout=60) == 137 and "newer pods of this job" in pod.stderr()
    assert pod.stdout().split() == ["saved", "100"]
