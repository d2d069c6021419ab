"""From a folder to finished jobs, in real pods."""

import json

import pytest

from dev.host.processes import run
from dev.toolchain import images
from tests.support.jobs import reasons
from tests.support.views.user import User
from trainwarden import Client

TRAIN = """
import os, sys, torch, torch.distributed as dist
from net.model import make
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(make())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(5):
    model(torch.ones(4)).sum().backward()
    optimizer.step()
open("net/output", "w").close()
print(f"rank {dist.get_rank()} of {dist.get_world_size()} has trained beside", *sorted(os.listdir()))
dist.destroy_process_group()
"""
SCORE = """#!/bin/sh
[ "$1$TRAINWARDEN_ATTEMPT" = 31 ] && exit 1
[ -e /checkpoints/mine ] && exit 2
echo $1 > /checkpoints/mine
echo "{\\"step\\": 1, \\"accuracy\\": 0.$1$B}" >> $TRAINWARDEN_PROGRESS
"""


@pytest.fixture
def user(api, cluster, operator, tmp_path, monkeypatch):
    user = User.of(api, tmp_path, "editor", role="edit")
    monkeypatch.setenv("KUBECONFIG", user.env["KUBECONFIG"])
    return user


def test_one_command_trains_a_folder_on_two_workers_and_streams_its_output(api, cluster, user):
    files = {"train.py": TRAIN, "net/model.py": "import torch\nmake = lambda: torch.nn.Linear(4, 1)"}
    defaults = {"gpus": 0, "spec": cluster.environment(api, "pytorch")}
    files |= {".env": "A=b", ".gitignore": "*.bin", "big.bin": "", "trainwarden.yaml": json.dumps(defaults)}
    (user.folder / "net").mkdir()
    for name, content in files.items():
        (user.folder / name).write_text(content)
    said = user.run(
        "submit", "--name=job", "--workers=2", "--code=.", "--follow", "--", "torchrun", "train.py"
    )
    for rank in (0, 1):
        assert f"[worker {rank}] rank {rank} of 2 has trained beside .gitignore net train.py trainw" in said
    assert "possible credentials: .env, editor.kubeconfig" in said and said.endswith("job has succeeded.\n")
    assert [line.worker for line in Client().logs("job") if "has trained" in line.text] == [0, 1]


def test_a_sweep_of_six_ends_in_one_table_and_its_code_outlasts_a_restart(api, cluster, user):
    saves = cluster.claim(api, "saves")
    (user.folder / "score").write_text(SCORE)
    (user.folder / "score").chmod(0o755)
    (user.folder / "trainwarden.yaml").write_text("spec: {restarts: {strategy: Recreate}}")
    flags = (
        f"--name=s --image={images.BASE} --gpus=0 --code=. --checkpoints=saves --sweep A=1,2,3 --sweep B=1,5"
    )
    said = user.run("submit", *flags.split(), "--wait", "./score", "$(A)")
    assert sum(row.split()[1] == "Succeeded" for row in said.splitlines() if row.startswith("s-")) == 6
    best = user.run("status", "-l", "trainwarden.dev/sweep=s", "--sort-by=-accuracy").splitlines()
    assert [row.split() for row in best[:2]] == [
        ["NAME", "PHASE", "A", "B", "STEP", "ACCURACY"],
        ["s-6", "Succeeded", "3", "5", "1", "0.35"],
    ]
    assert reasons(api.get("TrainingJob", "s-6")["status"]) == ["Crashed"]
    assert len(list(saves.glob("s-?/mine"))) == 6


def test_code_needs_no_shell_and_a_failure_is_the_exit_code(api, cluster, user):
    cluster.load(images.BARE)
    (user.folder / "trainwarden.yaml").write_text("spec: {restarts: {limit: 0}}")
    (user.folder / "main.c").write_text(
        '#include <stdio.h>\nint main() { puts("from the folder"); return 7; }'
    )
    run(["cc", "-static", "-o", user.folder / "main", user.folder / "main.c"])
    said = user.run("submit", f"--image={images.BARE}", "--gpus=0", "--code=.", "-f", "./main", code=1)
    assert "from the folder\n" in said and "code 7" in said
