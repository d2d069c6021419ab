"""The manifests that `submit` makes from flags and from a defaults file."""

import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from trainwarden.cli.main import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def invoke(line, program="kubectl-trainwarden"):
    return CliRunner().invoke(main, line.split(), prog_name=program, catch_exceptions=False)


def manifests(flags, command="python train.py"):
    result = invoke(f"submit --dry-run {flags} {command}")
    assert result.exit_code == 0, result.output
    return list(yaml.safe_load_all(result.stdout))


def test_every_flag_lands_in_its_field(monkeypatch):
    monkeypatch.setenv("MINE", "a=b")
    (job,) = manifests(
        "-n team --image amd=r:1 --image cuda=c:1 --gpus 4 --workers 2 --model H100,MI300X "
        "--cpu 8 --memory 1Gi "
        "--data corpus --data out/run:/out:rw --checkpoints 10Gi -e MINE --secret all --secret T=hf/token "
        "--priority high --label a=b",
        "torchrun src/Train_GPT.py --name x -n 3",
    )
    assert job["metadata"] == {"name": "train-gpt", "namespace": "team", "labels": {"a": "b"}}
    models = {"models": ["H100", "MI300X"]}
    assert job["spec"] == {
        "command": ["torchrun", "src/Train_GPT.py", "--name", "x", "-n", "3"],
        "workers": 2,
        "gpusPerWorker": 4,
        "accelerators": [
            {"vendor": "ROCm", "image": "r:1"} | models,
            {"vendor": "CUDA", "image": "c:1"} | models,
        ],
        "priorityClassName": "high",
        "resources": {"requests": {"cpu": "8", "memory": "1Gi"}},
        "env": [
            {"name": "PYTHONUNBUFFERED", "value": "1"},
            {"name": "MINE", "value": "a=b"},
            {"name": "T", "valueFrom": {"secretKeyRef": {"name": "hf", "key": "token"}}},
        ],
        "envFrom": [{"secretRef": {"name": "all"}}],
        "data": [
            {"claimName": "corpus", "mountPath": "/data"},
            {"claimName": "out", "subPath": "run", "mountPath": "/out", "readOnly": False},
        ],
        "checkpoints": {"size": "10Gi"},
    }


@pytest.mark.parametrize(
    ("flags", "vendors"),
    [
        ("--image mine", ["CUDA", "ROCm"]),
        ("--image rocm/pytorch", ["ROCm"]),
        ("--image pytorch/pytorch", ["CUDA"]),
        ("--image nvcr.io/x --vendor amd,nvidia", ["ROCm", "CUDA"]),
        ("--image rocm=a --image cuda=b --vendor cuda", ["CUDA"]),
        ("--image mine --gpus 0", ["CPU"]),
    ],
)
def test_it_runs_on_any_vendor_that_its_image_is_not_plainly_wrong_for(flags, vendors):
    assert [each["vendor"] for each in manifests(flags)[0]["spec"]["accelerators"]] == vendors


def test_a_sweep_shares_its_code_and_not_its_checkpoints(folder):
    (folder / "train.py").write_text("pass")
    flags = "--image x --name s --code . --checkpoints shared --sweep LR=1e-4,0.10 --sweep B=1,2,3"
    *jobs, secret = manifests(flags)
    assert manifests(flags) == [*jobs, secret]
    assert [[each["value"] for each in job["spec"]["env"][1:]] for job in jobs] == [
        [lr, batch] for lr in ("1e-4", "0.10") for batch in "123"
    ]
    assert [job["spec"]["checkpoints"]["subPath"] for job in jobs] == [f"s-{number}" for number in "123456"]
    assert all(job["spec"]["code"]["secretNames"] == [secret["metadata"]["name"]] for job in jobs)


def test_a_defaults_file_is_found_above_and_flags_go_over_it(folder, monkeypatch):
    for name in (".git", "src"):
        (folder / name).mkdir()
    lines = ["image: team:1.10", "gpus: 8", "data: corpus", "code: .", "env: {A: no, B: 1.10}", "priority:"]
    lines += ["spec: {workers: 4, restarts: {limit: 9}, resources: {limits: {memory: 2Gi}}}"]
    (folder / "trainwarden.yaml").write_text("\r\n".join(lines), encoding="utf-16")
    monkeypatch.chdir(folder / "src")
    spec = manifests("--gpus 2 -e A=yes --data more:/more --cpu 1")[0]["spec"]
    assert (spec["image"], spec["gpusPerWorker"], spec["workers"]) == ("team:1.10", 2, 4)
    assert [each["value"] for each in spec["env"][1:]] == ["yes", "1.10"]
    assert (len(spec["data"]), spec["restarts"], len(spec["code"]["secretNames"])) == (2, {"limit": 9}, 1)
    assert spec["resources"] == {"requests": {"cpu": "1"}, "limits": {"memory": "2Gi"}}


@pytest.mark.parametrize(
    ("flags", "defaults", "cause"),
    [
        ("", "", "an image is needed"),
        ("--image a --image b", "", "VENDOR=IMAGE for each"),
        ("--image intel=a", "", "no vendor"),
        ("--image cuda=a --vendor rocm", "", "none for ROCm"),
        ("--image a --name My_Job", "", "lower-case"),
        ("--image a --workers 5000", "", "spec.workers"),
        ("--image a --data ./local/folder:/a:b", "", "CLAIM"),
        ("--image a --secret TOKEN=hunter2", "", "never by value"),
        ("--image a --checkpoints 10GB", "", "spec.checkpoints.size"),
        ("--image a -e UNSET_HERE", "", "is set here"),
        ("--image a --sweep LR=", "", "list of values"),
        ("--image a" + "".join(f" --sweep V{n}=1,2" for n in range(40)), "", "at most 256"),
        ("--defaults missing.yaml", "", "cannot read missing.yaml"),
        ("", "imgae: a", "imgae: no such setting"),
        ("", "gpus: many", "gpus: "),
        ("", "- a", "must hold settings"),
        ("", "a: [", "not valid YAML"),
        ("", "include: .env", "only from whoever submits"),
        ("--image a", "spec: {stal: {timeout: 1h}}", "spec.stal"),
        ("--image a", "spec: &a {template: *a}", "not valid YAML"),
    ],
)
def test_bad_input_names_its_cause(folder, flags, defaults, cause):
    (folder / "trainwarden.yaml").write_text(defaults)
    result = invoke(f"submit --dry-run {flags} train")
    assert (
        result.exit_code and cause in result.stderr and "hunter2" not in result.stderr and not result.stdout
    )


def test_only_the_operators_command_offers_run():
    assert "\n  run " in invoke("--help", "trainwarden").output
    assert "\n  run " not in invoke("--help").output
    for line in ("run", "run job --image x", "-n a run --help"):
        assert (result := invoke(line)).exit_code == 1 and "kubectl trainwarden submit" in result.stderr


def test_a_training_pod_does_not_import_the_client():
    probe = "import sys, trainwarden.collector.unpack; assert 'pydantic' not in sys.modules"
    subprocess.run([sys.executable, "-c", probe], check=True)
