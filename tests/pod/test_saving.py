"""Trainer, Lightning and Keras save before a stop and resume, with no line of ours in the script."""

import os
import re
import shutil
import signal
import textwrap

import pytest

from dev import REPO
from dev.host.waiting import holds, wait_for
from dev.local.job import LocalJob
from dev.toolchain import tools
from tests.pod.steps import hide_private_names
from trainwarden.protocol import saving
from trainwarden.protocol.commands import Command

PROGRAMS = REPO / "tests/e2e/programs"


def start(job, framework="hugging_face", steps=60, *more, slow=True, source=None, output=None, **options):
    """`source` stands in for the script's last line, and can change the rest."""
    environment = "tensorflow" if framework == "keras" else "transformers"
    python = tools.environment(environment) / "bin/python"
    options["env"] = tools.VARIABLES.get(environment, {}) | options.get("env", {})
    output = output or job.checkpoints / "out"
    output.parent.mkdir(parents=True, exist_ok=True)
    output.with_name("slow").touch()
    if not slow:
        output.with_name("slow").unlink()
    script = PROGRAMS / "stock_trainers.py"
    if source:
        script = job.folder / "train.py"
        head = f"import sys; sys.path.append({str(PROGRAMS)!r}); OUTPUT = sys.argv[2]\n"
        script.write_text(f"{head}from stock_trainers import *\n{textwrap.dedent(source)}")
    return job.start(python, script, framework, output, str(steps), *map(str, more), **options)


def steps_of(job):
    return [int(step) for step in re.findall(r"took step (\d+)", job.pods[0].stdout())]


def reach(job, step):
    try:
        wait_for(lambda: not job.pods[0].is_running or steps_of(job)[-1] >= step, timeout=180)
    finally:
        assert steps_of(job) and steps_of(job)[-1] >= step, job.logs()


def finish(job):
    assert set(job.exit_codes()) == {0}, job.logs()
    return re.search(r"weights (\w+)", job.pods[0].stdout())[1]


def stop(job):
    for pod in job.pods:
        pod.terminate()
    assert set(job.exit_codes()) == {143}, job.logs()
    return job.pods[0].final_state().saving


def kill(job):
    for pod in job.pods:
        os.kill(pod.launcher_pid, signal.SIGKILL)
    job.exit_codes()


@pytest.mark.parametrize("framework", ["hugging_face", pytest.param("lightning", marks=pytest.mark.long)])
def test_when_one_worker_is_evicted_all_save_one_step_and_the_weights_end_as_if_unbroken(new_job, framework):
    unbroken, job = new_job(2), new_job(2)
    start(unbroken, framework, slow=False)
    expected = finish(unbroken)

    survivor, evicted = start(job, framework)
    reach(job, 3)
    survivor.tell(Command(save=1))
    asked = survivor.wait(lambda state: state.saving.answered == 1).saving.saved
    reach(job, asked.step + 1)
    evicted.terminate()
    assert evicted.exit_code() == 143
    holds(lambda: survivor.is_running and "weights" not in survivor.stdout(), seconds=1)
    saved, last = evicted.final_state().saving.saved, steps_of(job)[-1]
    assert saved.step == last > asked.step and os.path.exists(saved.path) and os.path.exists(asked.path)
    survivor.terminate()
    assert survivor.exit_code() == 143

    first, _ = start(job, framework, slow=False)
    assert finish(job) == expected
    assert steps_of(job) == list(range(last + 1, 61))
    state = first.final_state()
    assert (state.saving.resumed.step, state.saving.failure, state.saving.caveat) == (last, None, None)
    assert "train_loss" in [each.name for each in state.reported]


@pytest.mark.long
def test_keras_gets_its_weights_and_optimizer_back_and_begins_the_epoch_again(job):
    start(job, "keras", 100)
    reach(job, 7)
    saved, last = stop(job).saved, steps_of(job)[-1]
    assert saved.step == last
    [pod] = start(job, "keras", 100, slow=False)
    finish(job)
    assert steps_of(job) == list(range(last + 1, 101 + last % 5))
    assert [each.name for each in pod.final_state().reported] == ["loss"]
    assert "20 epochs in its history" in pod.stdout()


@pytest.mark.long
@pytest.mark.parametrize("framework", ["hugging_face", "lightning"])
def test_after_a_kill_it_resumes_from_the_scripts_own_checkpoint_and_a_finished_one_takes_no_step(
    job, framework
):
    start(job, framework, 30, 10)
    reach(job, 12)
    kill(job)
    saved = steps_of(job)[-1] // 10 * 10
    start(job, framework, 30, 10, slow=False)
    weights = finish(job)
    assert steps_of(job)[0] == saved + 1
    start(job, framework, 30, 10, slow=False)
    assert (finish(job), steps_of(job)) == (weights, [])


LONG_EVALUATION = """
import stock_trainers
def took(step, original=took):
    original(step)
    time.sleep(30 * (step == 2))
stock_trainers.took = took
{before}
{framework}(OUTPUT, 20{more})
print("evaluating", flush=True)
while Path(OUTPUT).with_name("slow").exists():
    time.sleep(0.1)
finish()
"""
STOP_EARLY = {
    "hugging_face": """
import transformers
step_end = transformers.DefaultFlowCallback.on_step_end
def on_step_end(self, args, state, control, **more):
    step_end(self, args, state, control, **more)
    control.should_training_stop = state.global_step == 10
transformers.DefaultFlowCallback.on_step_end = on_step_end
""",
    "lightning": """
from lightning import LightningModule
def on_train_batch_end(self, *_):
    self.trainer.should_stop = self.global_step == 10
LightningModule.on_train_batch_end = on_train_batch_end
""",
    "keras": """
from keras.callbacks import LambdaCallback
LambdaCallback.on_epoch_end = lambda self, epoch, _: setattr(self.model, "stop_training", epoch == 1)
""",
}


def with_long_evaluation(framework, before=""):
    more = ", save_strategy='no'" if framework == "hugging_face" else ""
    return LONG_EVALUATION.format(framework=framework, before=before, more=more)


def weights_once_evaluating(job):
    wait_for(lambda: all("evaluating" in pod.stdout() or not pod.is_running for pod in job.pods), timeout=180)
    assert all(pod.is_running for pod in job.pods), job.logs()
    return re.search(r"weights (\w+)", job.pods[0].stdout())[1]


@pytest.mark.long
@pytest.mark.parametrize("steps", [20, 10], ids=["to the end", "stopped early"])
@pytest.mark.parametrize(("framework", "workers"), [("hugging_face", 2), ("lightning", 2), ("keras", 1)])
def test_a_stop_after_the_loop_has_returned_loses_no_step(new_job, framework, workers, steps):
    job = new_job(workers)
    source = with_long_evaluation(framework, STOP_EARLY[framework] if steps == 10 else "")
    start(job, framework, source=source)
    weights = weights_once_evaluating(job)
    assert steps_of(job)[-1] == steps
    assert stop(job).failure is None

    pod, *_ = start(job, framework, source=source, slow=False)
    assert (finish(job), steps_of(job)) == (weights, [])
    resumed = pod.final_state().saving.resumed
    assert resumed.step == steps and not os.path.exists(resumed.path)


@pytest.mark.long
def test_the_end_of_training_is_not_saved_at_the_cost_of_the_scripts_own_room(job):
    nearly_full = "os.statvfs = lambda _: os.statvfs_result((4096, 4096, 100, 1, 1, 0, 0, 0, 0, 255))"
    start(job, source=with_long_evaluation("hugging_face", nearly_full))
    weights_once_evaluating(job)
    assert stop(job).failure.reason == "VolumeFull"
    assert not list(job.checkpoints.rglob("*.safetensors"))


@pytest.mark.long
@pytest.mark.parametrize(
    ("source", "env", "reason"),
    [
        (None, {saving.COMMAND_DIGEST_VARIABLE: "other"}, "CommandChanged"),
        ("hugging_face(OUTPUT, 30, 5, seed=int(os.environ['TRAINWARDEN_ATTEMPT']))", {}, "StartedOver"),
    ],
)
def test_an_attempt_that_starts_over_cannot_rotate_the_good_checkpoint_away(job, source, env, reason):
    start(job, "hugging_face", 30, 5, source=source)
    reach(job, 12)
    saved = stop(job).saved
    content = (job.checkpoints / saved.path / "model.safetensors").read_bytes()
    [pod] = start(job, "hugging_face", 30, 5, source=source, env=env, slow=False)
    finish(job)
    report = pod.final_state().saving
    assert (steps_of(job)[0], report.resumed, report.not_resumed.reason) == (1, None, reason)
    assert report.kept.step == saved.step and not os.path.exists(saved.path)
    assert (job.checkpoints / report.kept.path / "model.safetensors").read_bytes() == content


@pytest.mark.long
def test_a_script_that_empties_its_output_folder_with_rm_cannot_destroy_the_checkpoint(job):
    source = "os.system(f'rm -rf {OUTPUT}'); hugging_face(OUTPUT, 30)"
    start(job, source=source)
    reach(job, 3)
    saved = stop(job).saved
    content = (job.checkpoints / saved.path / "model.safetensors").read_bytes()
    [pod] = start(job, source=source, slow=False)
    finish(job)
    kept = pod.final_state().saving.kept
    assert kept.step == saved.step
    assert (job.checkpoints / kept.path / "model.safetensors").read_bytes() == content


@pytest.mark.long
def test_a_checkpoint_that_does_not_load_is_named_and_the_one_before_is_used(job):
    [pod] = start(job, env={saving.SAVE_EVERY_VARIABLE: "1"})
    reach(job, 15)
    saved = stop(job).saved
    assert len(list((job.checkpoints / "out").iterdir())) == 2
    (job.checkpoints / saved.path / "optimizer.pt").write_bytes(b"rotten")
    [pod] = start(job)
    assert job.exit_codes() == [1]
    problem = pod.final_state().saving.not_resumed
    assert problem.reason == "CheckpointUnreadable" and saved.path in problem.message
    [pod] = start(job, slow=False)
    finish(job)
    assert 0 < pod.final_state().saving.resumed.step < saved.step


@pytest.mark.long
@pytest.mark.parametrize("folders", ["ab", "aa"])
def test_several_trainers_each_get_their_own_checkpoint_or_none(job, folders):
    source = f"for folder in {folders!r}: hugging_face(f'{{OUTPUT}}/{{folder}}', 12)"
    start(job, source=source)
    wait_for(lambda: len(steps_of(job)) >= 15, timeout=180)
    saved = stop(job).saved
    [pod] = start(job, source=source, slow=False)
    finish(job)
    report = pod.final_state().saving
    if folders == "ab":
        assert steps_of(job) == list(range(saved.step + 1, 13))
    else:
        assert (steps_of(job), report.not_resumed.reason) == (2 * list(range(1, 13)), "SeveralTrainers")


@pytest.mark.long
def test_with_the_output_on_no_volume_it_says_so_and_still_loses_nothing(job):
    start(job, output=job.folder / "container/out")
    reach(job, 3)
    report = stop(job)
    assert report.caveat.reason == "OutputNotOnVolume" and report.saved.path.startswith(str(job.index))
    start(job, output=job.folder / "container/out", slow=False)
    finish(job)
    assert steps_of(job)[0] == report.saved.step + 1


FAILING_SAVE = """
import errno, transformers
original = transformers.Trainer._save_optimizer_and_scheduler
def save(*args):
    if Path(OUTPUT).with_name("broken").exists() and {rank}:
        {fault}
    original(*args)
transformers.Trainer._save_optimizer_and_scheduler = save
hugging_face(OUTPUT, 5000)
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("rank", "fault", "reason", "words"),
    [
        ("IS_FIRST", "open('/dev/full', 'wb', buffering=0).write(b'x')", "VolumeFull", "is full"),
        ("not IS_FIRST", "raise ValueError('no pickle')", "SaveFailed", "On rank 1: .*no pickle"),
        ("not IS_FIRST", "time.sleep(8)", "SaveTimedOut", "rank 1 did not finish"),
    ],
)
def test_a_save_that_fails_is_explained_and_training_goes_on(new_job, rank, fault, reason, words):
    job = new_job(2)
    pod, _ = start(
        job, source=FAILING_SAVE.format(rank=rank, fault=fault), env={saving.SAVE_TIMEOUT_VARIABLE: "5"}
    )
    reach(job, 2)
    pod.tell(Command(save=1))
    good = pod.wait(lambda state: state.saving.answered == 1).saving.saved
    (job.checkpoints / "broken").touch()
    pod.tell(Command(save=2))
    report = pod.wait(lambda state: state.saving.answered == 2).saving
    assert (report.failure.reason, report.saved.path) == (reason, good.path)
    assert re.search(words, report.failure.message)
    assert os.listdir(job.checkpoints / "out") == [os.path.basename(good.path)]
    (job.checkpoints / "broken").unlink()
    reach(job, steps_of(job)[-1] + 2)
    report = stop(job)
    assert (report.failure, report.saved.step) == (None, steps_of(job)[-1])


@pytest.mark.long
def test_a_rank_that_does_not_answer_is_named_and_the_stop_goes_on(new_job):
    job = new_job(2)
    source = """
        import stock_trainers
        if not IS_FIRST:
            stock_trainers.took = lambda step: step == 4 and os.kill(os.getpid(), 19)
        hugging_face(OUTPUT, 60)
    """
    pod, _ = start(job, source=source, env={saving.SAVE_TIMEOUT_VARIABLE: "8"})
    reach(job, 4)
    pod.terminate()
    assert pod.exit_code() == 143
    failure = pod.final_state().saving.failure
    assert failure.reason == "RankDidNotAnswer" and "rank 1 did not answer within 4 s" in failure.message


@pytest.mark.long
def test_a_half_written_checkpoint_is_kept_from_a_script_that_looks_for_the_newest(job):
    source = """
        import transformers
        from transformers.trainer_utils import get_last_checkpoint
        last = get_last_checkpoint(OUTPUT) if os.path.isdir(OUTPUT) else None
        train, save = transformers.Trainer.train, transformers.Trainer._save_rng_state
        transformers.Trainer.train = lambda self: train(self, last)
        dies = lambda self: self.state.global_step == 10 and not last
        transformers.Trainer._save_rng_state = lambda self, to: os._exit(9) if dies(self) else save(self, to)
        hugging_face(OUTPUT, 20, 5)
    """
    start(job, source=source, slow=False)
    assert job.exit_codes() == [9] and (job.checkpoints / "out/checkpoint-10").exists()
    [pod] = start(job, source=source, slow=False)
    finish(job)
    assert (steps_of(job)[0], pod.final_state().saving.resumed.step) == (6, 5)


@pytest.mark.long
@pytest.mark.parametrize(
    ("framework", "name"),
    [("hugging_face", "GET_OUTPUT_DIR"), ("lightning", "RUN"), ("lightning", "SHOULD_ACCUMULATE")],
)
def test_a_framework_that_lacks_a_private_name_trains_and_is_reported(payload, tmp_path, framework, name):
    changed = shutil.copytree(payload, tmp_path / "payload")
    hide_private_names(changed / "hook", name)
    with LocalJob(changed, tmp_path / "job") as job:
        [pod] = start(job, framework, 5, slow=False)
        finish(job)
        assert steps_of(job) == [1, 2, 3, 4, 5]
        assert pod.final_state().saving.caveat.reason == "NotSupported"


@pytest.mark.long
def test_with_save_never_a_stop_is_only_a_signal(job):
    start(job, env={saving.SAVE_TIMEOUT_VARIABLE: ""})
    reach(job, 3)
    assert stop(job) == saving.Saving()
