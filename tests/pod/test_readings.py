"""The step and the loss are those that the script itself would log."""

import json

import pytest

from tests.pod.steps import start_script
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.manifests.environment import variables

LOOPS = """
import json, torch, torch.distributed as dist
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.optim import ZeroRedundancyOptimizer
from _trainwarden_hook import counting, stats
counting.READING_SECONDS = 0  # as with steps of 10 s or more
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
model, values, found = torch.nn.Linear(4, 1), stats.values, {}

def loss():
    return model(torch.ones(4)).sum() * 0 + 2.5

def measure(name, step, count=5):
    before, norms = values[stats.STEPS], []
    for _ in range(count):
        model.zero_grad()
        step()
        norms.append(values[stats.GRADIENT_NORM])
    found[name] = [values[stats.STEPS] - before, values[stats.LOSS], norms.count(float("inf"))]

def scaled(scaler, optimizer, loss):
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()

for _ in range(3):
    torch.autograd.grad(loss(), model.weight)
    loss().backward()
found["no optimizer"] = [values[stats.BACKWARD_STEPS], values[stats.LOSS], 0]
zero = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1)
measure("ZeRO", lambda: (loss().backward(), zero.step()))
one, other = (torch.optim.SGD([weight], 0.1) for weight in model.parameters())
measure("two optimizers", lambda: (loss().backward(), one.step(), other.step()))
measure("accumulation", lambda: ([(loss() / 4).backward() for _ in range(4)], one.step()))
sharded = ShardedGradScaler("cpu")
measure("sharded scaler", lambda: scaled(sharded, one, loss()))
for fused in (False, True):
    adam, scaler = torch.optim.AdamW(model.parameters(), fused=fused), torch.amp.GradScaler("cpu")
    steep = lambda: loss() + (model.bias - model.bias.detach()).sum().half().float() * 32
    measure(f"overflow, fused={fused}", lambda: scaled(scaler, adam, steep()), 10)
    broken = lambda: loss() + (model.bias * 0).sqrt().sum()
    measure(f"for good, fused={fused}", lambda: scaled(scaler, adam, broken()), 32)
    measure("recovery", lambda: (loss().backward(), adam.step()), 1)
print(json.dumps(found))
"""


def test_a_step_is_counted_once_and_neither_scaling_nor_a_passing_overflow_shows(bare_pod, torch_python):
    start_script(bare_pod, torch_python, LOOPS, options=["--hold=0"], env={"GLOO_SOCKET_IFNAME": "lo"})
    assert bare_pod.exit_code() == 0, bare_pod.stderr()
    found = json.loads(bare_pod.stdout().splitlines()[-1])
    assert found == {
        "no optimizer": [6, 2.5, 0],
        **dict.fromkeys(("ZeRO", "two optimizers", "accumulation", "sharded scaler"), [5, 2.5, 0]),  # noqa: RUF024
        **{f"overflow, fused={fused}": [10, 2.5, 0] for fused in (False, True)},
        **{f"for good, fused={fused}": [32, 2.5, 3] for fused in (False, True)},
        "recovery": [1, 2.5, 0],
    }


ALONE = """
import copy, os, torch
from accelerate import Accelerator
is_distributed = int(os.environ.get("RANK", -1)) != -1
copied = copy.deepcopy(os.environ)
copied["ONLY_HERE"] = "1"
assert copied.get("ONLY_HERE")
rank = int(os.getenv("RANK", -1))
model = Accelerator(cpu=True).prepare(torch.nn.Linear(2, 1))
flag = torch.compile(lambda x: x + len(os.environ.get("UNSET", "")), fullgraph=True, backend="eager")
print(is_distributed, rank, os.environ["LOCAL_RANK"], type(model).__name__, flag(torch.ones(1)).item())
"""


@pytest.mark.parametrize(
    ("env", "more", "expected"),
    [
        ([], "", "False 0 0 Linear 1.0"),
        ([], "torch.distributed.barrier()", "False 0 0 DistributedDataParallel 1.0"),
        ([{"name": "RANK", "value": "0"}], "", "True 0 0 DistributedDataParallel 1.0"),
    ],
    ids=["as on a laptop", "needs a group", "asks for RANK"],
)
def test_a_lone_process_is_not_distributed_but_keeps_its_variables(
    bare_pod, torch_python, env, more, expected
):
    spec = TrainingJobSpec.model_validate({"accelerators": [{"vendor": "CPU"}], "env": env})
    given = {each["name"]: each.get("value", "0") for each in variables("job", spec, ["host"], 0)}
    given |= {"RANK": "0", "NODE_RANK": "0", "MASTER_PORT": "0", "GLOO_SOCKET_IFNAME": "lo"}
    start_script(bare_pod, torch_python, ALONE + more, env=given, options=["--hold=0"])
    assert (bare_pod.exit_code(), bare_pod.stdout().splitlines()[-1:]) == (0, [expected]), bare_pod.stderr()
