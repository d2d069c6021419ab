"""A loop of the script's own is told where its checkpoint is, and cannot destroy an earlier attempt's."""

import pickle
import sys
import textwrap

import pytest

from dev.host.waiting import wait_for
from trainwarden.protocol import saving

LOOP = """
import json, os, pickle, shutil, sys, time
os.chdir(os.environ["TRAINWARDEN_CHECKPOINT_DIR"])
print(json.dumps([sys.argv[1:], os.environ["TRAINWARDEN_RESUME"]]))
def dump(step, name):
    with open(name, "wb") as file:
        pickle.dump(step, file)
def report(step):
    with open(os.environ["TRAINWARDEN_PROGRESS"], "a") as file:
        print(json.dumps({"step": step}), file=file)
first = pickle.load(open(sys.argv[2], "rb")) if "--resume" in sys.argv else 0
for step in range(first + 1, first + int(os.environ["STEPS"]) + 1):
    report(step)
    if step % 5 == 0:
SAVE
    time.sleep(0.02)
"""
IN_PLACE = 'dump(step, "last.pkl")'
RENAMED = 'dump(step, "last.pkl.tmp"); os.replace("last.pkl.tmp", "last.pkl")'
ROTATED = """
os.makedirs(f"step_{step}", exist_ok=True); dump(step, f"step_{step}/state.pkl")
for name in os.listdir():
    if name.startswith("step_") and name != f"step_{step}":
        shutil.rmtree(name)
"""
RESUME_ARGUMENTS = {
    f"{saving.RESUME_ARGUMENT_VARIABLE}0": "--resume",
    f"{saving.RESUME_ARGUMENT_VARIABLE}1": "$(TRAINWARDEN_RESUME)",
}


def run(job, save, steps, env=None, before="true"):
    script = job.folder / "train.py"
    job.folder.mkdir(exist_ok=True)
    script.write_text(LOOP.replace("SAVE", textwrap.indent(save, " " * 8)))
    command = ["sh", "-c", f'{before}; exec "$@"', "sh", sys.executable, script]
    [pod] = job.start(*command, env={"STEPS": str(steps), **(env or {})})
    assert pod.exit_code() == 0, pod.stderr()
    return pod.stdout().strip(), pod.final_state().saving


@pytest.mark.parametrize("save", [IN_PLACE, RENAMED], ids=["in place", "renamed"])
def test_resume_arguments_come_once_there_is_a_checkpoint(job, save):
    last = job.checkpoints / "last.pkl"
    for steps in (3, 12):
        told, report = run(job, save, steps, RESUME_ARGUMENTS)
        assert (told, report.resumed) == ('[[], ""]', None)
    assert (report.saved.path, report.saved.step) == (str(last), 10)
    told, report = run(job, save, 5, RESUME_ARGUMENTS)
    assert told == f'[["--resume", "{last}"], "{last}"]'
    assert (report.resumed.step, report.saved.step, report.kept) == (10, 15, None)
    assert not list(job.index.glob("**/*.pkl"))


@pytest.mark.parametrize("save", [IN_PLACE, RENAMED, ROTATED], ids=["in place", "renamed", "rotated"])
def test_only_the_furthest_checkpoint_is_kept_from_attempts_that_start_over(job, save):
    def kept():
        return [pickle.loads(path.read_bytes()) for path in job.index.glob("*/kept/**/*.pkl")]

    run(job, save, 21)
    _, report = run(job, save, 6)
    assert (report.kept.step, report.saved.step, kept()) == (20, 5, [20])
    _, report = run(job, save, 31)
    assert (report.kept.step, kept()) == (20, [20])
    _, report = run(job, save, 6)
    assert (report.kept.step, kept()) == (30, [30])


CLEAN = 'rm -rf "$TRAINWARDEN_CHECKPOINT_DIR"/*'
ROTATED_BY_RM = """
os.makedirs(f"step_{step}", exist_ok=True); dump(step, f"step_{step}/state.pkl")
os.system(f"ls | grep -vx step_{step} | xargs rm -rf")
"""


@pytest.mark.parametrize(
    ("save", "before"),
    [(IN_PLACE, CLEAN), (ROTATED, CLEAN), (ROTATED_BY_RM, "true")],
    ids=["a file by the wrapper", "a folder by the wrapper", "by the script"],
)
def test_a_checkpoint_that_rm_deletes_is_kept(job, save, before):
    run(job, save, 21, before=before)
    _, report = run(job, save, 11, before=before)
    assert (report.kept.step, report.saved.step) == (20, 10)
    [kept] = job.index.glob("**/*.pkl")
    assert kept.is_relative_to(report.kept.path) and pickle.loads(kept.read_bytes()) == 20


def test_it_is_kept_though_the_attempt_that_deleted_it_never_ran_python(job):
    run(job, IN_PLACE, 21)
    job.start("sh", "-c", f"{CLEAN}; exit 1")
    assert job.exit_codes() == [1]
    _, report = run(job, IN_PLACE, 1)
    assert pickle.loads((job.checkpoints / report.kept.path).read_bytes()) == 20


def test_a_file_that_was_being_written_is_not_offered(job):
    run(job, 'dump(step, f"{step}.pkl")', 7)
    with pytest.raises(AssertionError):
        run(job, 'file = open("half.pkl", "wb"); file.write(b"x"); file.flush(); os.kill(os.getpid(), 9)', 7)
    told, _ = run(job, "pass", 1)
    assert told == f'[[], "{job.checkpoints}/5.pkl"]'


def test_a_program_without_the_hook_gets_resume_arguments_once_it_has_written_more_than_logs(job):
    for file, expected in (("train.log", ""), ("weights", ""), ("weights", "--resume")):
        script = f'echo "$@"; echo 1 > $TRAINWARDEN_CHECKPOINT_DIR/{file}'
        [pod] = job.start("sh", "-c", script, "sh", env=RESUME_ARGUMENTS)
        assert (pod.exit_code(), pod.stdout().strip()) == (0, expected)


TORCH = """
import os, time, torch
path = os.environ["TRAINWARDEN_CHECKPOINT_DIR"] + "/ckpt.pt"
class Slow:
    def __reduce__(self):
        print("saving", flush=True)
        while not os.path.exists("go"):
            time.sleep(0.05)
        if os.path.exists("fail"):
            raise OSError(28, "No space left on device")
        return int, ()
print("found", torch.load(path, weights_only=False)["step"] if os.path.exists(path) else None, flush=True)
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
optimizer.step()
torch.save({"step": 1}, path)
optimizer.step()
torch.save(obj={"step": 2, "slow": Slow()}, f=path)
while True:
    optimizer.step(), time.sleep(0.05)
"""


def test_torch_save_leaves_the_last_checkpoint_whole_and_a_stop_waits_for_it(job, torch_python):
    [pod] = job.start(torch_python, "-c", TORCH)
    (pod.root / "fail").touch(), (pod.root / "go").touch()
    assert pod.exit_code() == 1
    assert pod.final_state().saving.failure.reason == "VolumeFull"

    [pod] = job.start(torch_python, "-c", TORCH)
    wait_for(pod.stdout, lambda text: "saving" in text, timeout=120)
    pod.wait(lambda state: (state.steps, state.step) == (2, 3))
    pod.terminate()
    pod.wait(lambda state: state.terminating)
    (pod.root / "go").touch()
    assert (pod.exit_code(), pod.stdout()) == (143, "found 1\nsaving\n")
    report = pod.final_state().saving
    assert (report.resumed.step, report.saved.step, report.failure) == (1, 3, None)
    assert sorted(path.name for path in job.checkpoints.iterdir()) == [".trainwarden", "ckpt.pt"]
