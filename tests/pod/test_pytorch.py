"""The hook in real PyTorch."""

import json

import pytest

from dev.host.processes import free_port
from dev.host.waiting import wait_for
from tests.pod.steps import dump, hide_private_names, start_script
from trainwarden.decisions.stall.suspect import find_suspect
from trainwarden.protocol import layout, stacks
from trainwarden.protocol.commands import Command

TRAIN = """
import hashlib, json, torch
from torch._dynamo.utils import counters
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Dropout(0.2), torch.nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters())
scaler = torch.amp.GradScaler("cpu")
data = torch.utils.data.TensorDataset(torch.randn(40, 8), torch.randn(40, 1))
loader = torch.utils.data.DataLoader(data, batch_size=4, shuffle=True, num_workers=1)

def loss_of(x, y):
    return torch.nn.functional.mse_loss(model(x), y)

losses = []
for forward in (loss_of, torch.compile(loss_of, fullgraph=True, backend="aot_eager")):
    for x, y in loader:
        optimizer.zero_grad()
        losses.append(forward(x, y))
        scaler.scale(losses[-1]).backward()
        scaler.step(optimizer)
        scaler.update()

@torch.compile(backend="eager")
def whole_step(x, y):
    optimizer.zero_grad()
    loss_of(x, y).backward()
    optimizer.step()

for x, y in loader:
    whole_step(x, y)

@torch.jit.script
def scripted(x: torch.Tensor):
    torch.autograd.backward(x.sum())

weights = b"".join(weight.detach().numpy().tobytes() for weight in model.parameters())
print(json.dumps({
    "weights": hashlib.sha256(weights).hexdigest(),
    "next random number": torch.rand(1).item(),
    "losses": [loss.item() for loss in losses],
    "graphs": counters["stats"]["unique_graphs"],
    "graph breaks": sum(counters["graph_break"].values()),
}))
"""


def test_training_and_compiling_come_out_the_same_with_the_hook_on_and_off(pod, new_pod, torch_python):
    plain = new_pod()
    start_script(plain, torch_python, TRAIN, options=["--no-hook", "--hold=0"])
    start_script(pod, torch_python, TRAIN, options=["--hold=0"])
    assert (pod.exit_code(), plain.exit_code()) == (0, 0), pod.stderr()
    result = json.loads(pod.stdout())
    assert result == json.loads(plain.stdout())
    assert not stacks.is_trainwarden_line(pod.stderr())

    state = pod.wait(lambda state: state.exit_code == 0)
    # A compiled step is counted at the next backward pass, which the last one does not have.
    assert (state.steps, state.world_size, state.has_signal) == (29, 1, True)
    metrics = dict(line.split() for line in pod.get("/metrics").text.splitlines() if line[0] != "#")
    assert metrics["trainwarden_worker_batches_total"] == "30"
    assert 0 < float(metrics["trainwarden_worker_gradient_norm"]) < 100
    assert 0 < state.loss < 100  # not multiplied by the scaler's 65536


def test_without_pytorchs_private_names_it_trains_the_same_and_counts_steps(pod, new_pod, torch_python):
    plain = new_pod()
    hide_private_names(
        pod.root / layout.HOOK_DIR,
        *("IS_COMPILING", "LOADER_ITERATOR", "LOADER_WORKER", "REGISTER_BUILTIN", "FOREACH_NORM"),
        *("GLOO_DUMP", "NCCL_DUMP", "HAS_PRIMARY_CONTEXT", "GROUP_NAMES", "DEFAULT_STORE"),
    )
    start_script(plain, torch_python, TRAIN, options=["--no-hook", "--hold=0"])
    start_script(pod, torch_python, TRAIN, options=["--hold=0"])
    assert (pod.exit_code(), plain.exit_code()) == (0, 0), pod.stderr()
    assert json.loads(pod.stdout()) == json.loads(plain.stdout())
    assert not stacks.is_trainwarden_line(pod.stderr())
    assert pod.wait(lambda state: state.exit_code == 0).steps >= 20  # those that are not compiled


RANKS = """
import os, signal, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    {}
dist.barrier()
"""


def torchrun():
    return ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port()}"]


@pytest.mark.parametrize(
    ("failure", "code", "out_of_memory"),
    [
        ("sys.exit(2)", 2, False),
        ("os.kill(os.getpid(), signal.SIGKILL)", 137, False),
        pytest.param("raise torch.OutOfMemoryError('CUDA out of memory')", 1, True, marks=pytest.mark.long),
    ],
)
def test_a_ranks_own_exit_code_is_seen_through_torchrun(pod, torch_python, failure, code, out_of_memory):
    start_script(pod, torch_python, RANKS.format(failure), launch=torchrun())
    state = pod.wait(lambda state: state.exit_code is not None)
    assert (state.exit_code, state.rank_exit_code, state.out_of_memory) == (1, code, out_of_memory)


# As on a busy machine, the hook's thread is late to write the code down.
LATE_ACCELERATE = f"""
import sys, time, accelerate.commands.launch as launch
def delay(event, arguments):
    if event == "open" and str(arguments[0]).endswith({layout.RANK_EXITS!r}):
        time.sleep(0.5)
sys.addaudithook(delay)
launch.main()
"""


def test_a_ranks_own_exit_code_is_seen_through_accelerate(pod, torch_python):
    launch = ["-c", LATE_ACCELERATE, "--cpu"]
    start_script(pod, torch_python, "raise SystemExit(3)", launch=launch, env={"HOME": str(pod.root)})
    state = pod.wait(lambda state: state.exit_code is not None)
    assert (state.exit_code, state.rank_exit_code) == (1, 3)


def test_the_hung_rank_is_named_and_stopping_it_is_no_crash(pod, torch_python):
    start_script(pod, torch_python, RANKS.format("print('hung'); time.sleep(600)"), launch=torchrun())
    wait_for(pod.stdout, timeout=120)
    numbers = iter(range(1, 100))
    script = pod.root / "train.py"
    expected = (
        f"rank 1 is at {script}:5 in <module>; "
        f"rank 0 is waiting for other ranks at {script}:6 in <module> (barrier)"
    )
    wait_for(
        lambda: find_suspect({0: dump(pod, next(numbers))}).description, lambda text: text == expected, 20
    )
    pod.tell(Command(stop=1, grace=10))
    state = pod.wait(lambda state: state.stopped)
    assert (state.exit_code, state.rank_exit_code, state.exit_age) == (None, None, None)
