"""Every framework's loop counts as progress, with no line of ours in it."""

import pytest

from dev.host.waiting import wait_for
from dev.toolchain import tools
from tests.pod.steps import start_script
from trainwarden.protocol import stacks

HUGGING_FACE = """
import torch, transformers
config = transformers.GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(16, (24, 8))]
settings = transformers.TrainingArguments(
    "out", max_steps=6, per_device_train_batch_size=2, gradient_accumulation_steps=2, use_cpu=True,
    report_to=[], save_steps=4, logging_steps=1,
)
trainer = transformers.Trainer(transformers.GPT2LMHeadModel(config), settings, train_dataset=rows)
trainer.train()
trainer.train(resume_from_checkpoint="out/checkpoint-4")
print(trainer.state.log_history[-2]["loss"])
"""
LIGHTNING = """
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch):
        return self.layer(batch).sum() * 0 + 2.5
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
loader = torch.utils.data.DataLoader(torch.randn(24, 4), batch_size=2)
trainer = lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, accumulate_grad_batches=2)
trainer.fit(Model(), loader)
print('\\n2.5')
"""
KERAS = """
import keras, numpy
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.0), "mse")
x = numpy.ones((6, 4))
data = (x, x[:, 0])
fitted = model.fit(*data, batch_size=2, epochs=4, initial_epoch=2, verbose=0, validation_data=data)
print(fitted.history["loss"][-1])
"""
JAX = """
import jax, tqdm
step = jax.jit(lambda w: w - 0.1 * jax.grad(lambda w: (w - 3) ** 2)(w))
w = 0.0
for _ in tqdm.trange(6, mininterval=0):
    w = step(w)
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("environment", "source", "counts"),
    [
        pytest.param("transformers", HUGGING_FACE, (8, 6, 6), id="hugging-face"),
        pytest.param("transformers", LIGHTNING, (6, 6, 6), id="lightning"),
        pytest.param("tensorflow", KERAS, (6, 12, 12), id="keras"),
        pytest.param("jax", JAX, (6, 6, None), id="jax"),
    ],
)
def test_the_step_total_and_loss_are_the_frameworks_own(pod, environment, source, counts):
    python = tools.environment(environment) / "bin/python"
    own = {"HOME": str(pod.root), "HF_HUB_OFFLINE": "1", **tools.VARIABLES.get(environment, {})}
    start_script(pod, python, source, env=own, options=["--hold=0"])
    assert pod.exit_code(timeout=400) == 0, pod.stderr()
    state = pod.wait(lambda state: state.exit_code == 0)
    assert (state.steps, state.step, state.total_steps, state.has_signal) == (*counts, True)
    logged = pod.stdout().split()[-1:]
    assert state.loss == (pytest.approx(float(logged[0]), rel=1e-3) if logged else None)
    # All that the hook has to say is that a trainer which it could save has nowhere to save to.
    said = [line for line in pod.stderr().splitlines() if stacks.is_trainwarden_line(line)]
    assert len(said) == (0 if source == JAX else 1), said
    assert all(line.endswith("job has no checkpoint volume. Set spec.checkpoints.") for line in said)


@pytest.mark.parametrize(
    ("loop", "steps"),
    [
        ("print(sum(tqdm.trange(5, mininterval=0)))", 5),
        ("print(sum(tqdm.trange(5, disable=True)))", 5),
        ("bar = tqdm.tqdm(); bar.update(n=3); bar.update(0); print(10)", 3),
        ("bar = tqdm.tqdm(unit='B'); bar.update(4096); print(10)", 0),
    ],
    ids=["shown", "hidden", "by hand", "a download"],
)
def test_tqdm_is_progress_and_its_iterations_are_steps(pod, torch_python, loop, steps):
    start_script(pod, torch_python, f"import tqdm; {loop}")
    assert (pod.exit_code(), pod.stdout()) == (0, "10\n")
    assert pod.wait(lambda state: state.exit_code == 0).steps == steps
    assert pod.stats()[0].progressed_at


@pytest.mark.parametrize("disable", [False, True])
def test_a_tqdm_loop_is_open_until_it_ends(pod, torch_python, disable):
    source = f"""
        import os, time, tqdm
        for step in tqdm.trange(2, mininterval=0, disable={disable}):
            while step == 1 and not os.path.exists("go"):
                time.sleep(0.05)
    """
    start_script(pod, torch_python, source)
    wait_for(pod.stats, lambda stats: stats[0].open_loops == 1)
    (pod.root / "go").touch()
    assert (pod.exit_code(), pod.stats()[0].open_loops) == (0, 0)


def test_a_full_bar_is_finished_and_a_mere_import_is_no_signal(pod, torch_python):
    source = """
        import os, time, tqdm
        print("imported")
        while not os.path.exists("go"):
            time.sleep(0.05)
        bar = tqdm.tqdm(total=3)
        bar.update(2), bar.update()
        print("full")
        time.sleep(600)
    """
    start_script(pod, torch_python, source)
    wait_for(pod.stdout)
    assert not pod.wait(lambda state: state.attempt).has_signal
    (pod.root / "go").touch()
    wait_for(pod.stdout, lambda text: "full" in text)
    assert (pod.stats()[0].loop_steps, pod.stats()[0].open_loops) == (3, 0)
