"""`submit` and the Python client against a real API server, with an editor's rights and stand-in nodes."""

import asyncio
import base64
import random
import signal

import pytest

from dev.host.waiting import wait_for
from tests.support import workers
from tests.support.jobs import in_phase, name_of
from tests.support.views.user import User
from trainwarden import Client, ClusterError, InvalidJob, JobFailed, JobNotFound, WaitTimeout
from trainwarden.sdk.code import pack

PLAIN = {"image": "example.com/a:1", "spec": {"collector": {"enabled": False}, "restarts": {"limit": 0}}}


@pytest.fixture
def editor(api, operator_kubeconfig, tmp_path, monkeypatch):
    api.wait("ClusterRole", "edit", lambda role: "trainingjobs" in str(role["rules"]))
    user = User.of(api, tmp_path, "editor", role="edit")
    monkeypatch.setenv("KUBECONFIG", user.env["KUBECONFIG"])
    (tmp_path / "src").mkdir()
    (tmp_path / "src/train.py").write_bytes(random.Random(1).randbytes(1_500_000))
    return user


def code_secrets(api):
    return api.list("Secret", fields="type=trainwarden.dev/code")


def test_a_sweep_shares_one_copy_of_its_code_which_goes_with_its_last_job(api, editor):
    said = editor.run("submit", "--name=s", "--image=a", "--code=src", "--sweep=LR=1e-4,0.5,3e-2", "train")
    assert "Sent 1 file" in said and said.count("created") == 3
    parts = b"".join(base64.b64decode(each["data"]["part"]) for each in code_secrets(api))
    assert len(code_secrets(api)) == 2 and parts == pack(editor.folder / "src").archive

    def suspended():
        return [job["spec"]["suspend"] for job in api.list("TrainingJob")]

    assert suspended() == [False] * 3
    assert editor.run("suspend", "-l", "trainwarden.dev/sweep=s").count("suspended") == 3
    editor.run("resume", "tj/s-2")
    assert suspended() == [True, False, True]
    table = editor.run("status", "-l", "trainwarden.dev/sweep", "--sort-by=-lr").splitlines()
    assert [row.split()[-1] for row in table] == ["LR", "0.5", "3e-2", "1e-4"]

    assert "not both" in editor.run("delete", "-l", " ", code=1)
    Client().delete("s-1")
    wait_for(lambda: [len(each["metadata"]["ownerReferences"]) for each in code_secrets(api)] == [2, 2])
    editor.run("delete", "-l", "trainwarden.dev/sweep=s")
    wait_for(lambda: code_secrets(api) == [])


def test_a_submission_that_fails_half_way_leaves_nothing(api, editor):
    client, code = Client(), editor.folder / "src"
    client.submit(["train"], name="s-3", **PLAIN)
    with pytest.raises(InvalidJob, match="already exists"):
        client.sweep({"A": range(3)}, ["train"], name="s", code=code, **PLAIN)
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}}
    api.apply(quota | {"spec": {"hard": {"secrets": "1"}}})
    api.wait("ResourceQuota", "few", lambda quota: quota["status"]["used"])
    with pytest.raises(ClusterError, match="exceeded quota"):
        client.sweep({"A": range(2)}, ["train"], name="s", code=code, **PLAIN)
    assert list(map(name_of, api.list("TrainingJob"))) == ["s-3"]
    wait_for(lambda: code_secrets(api) == [])
    with pytest.raises(ClusterError, match="you may not list trainingjobs in namespace kube-system"):
        Client("kube-system").jobs()


def test_kubectl_reads_a_dry_run_as_it_was_meant(api, editor):
    values = ["1e-4", "y", "0o17", "1_000", "no", "1.", "0x1F", "~", "2027-01-01", ".5e3", "1:30"]
    (editor.folder / "job.yaml").write_text(editor.run("submit", "--dry-run", "--image=a", "train", *values))
    assert api.list("TrainingJob") == []
    api.kubectl("apply", "-f", editor.folder / "job.yaml")
    assert api.get("TrainingJob", "train")["spec"]["command"] == ["train", *values]


def test_the_client_follows_a_job_to_its_end_also_inside_an_event_loop(api, control_plane, operator, editor):
    async def as_in_a_notebook():
        client = Client()
        job = client.submit(["train"], name="job", **PLAIN)
        in_phase(api, "Pending")
        with pytest.raises(WaitTimeout, match="no node offers"):
            client.wait(job, timeout=0)
        control_plane.add_node("gpu-1")
        (pod,) = workers.run(api)
        workers.end(api, pod, 3)
        with pytest.raises(JobFailed, match="code 3") as raised:
            client.wait(job)
        assert raised.value.job == client.wait("job", check=False) and raised.value.job.done
        with pytest.raises(JobNotFound, match="not in default"):
            Client("default").delete(job)
        client.delete(job)
        with pytest.raises(JobNotFound):
            client.status(job)

    asyncio.run(as_in_a_notebook())


def test_ctrl_c_leaves_the_job_running_and_says_so(api, operator, editor):
    with editor.on_terminal("submit", "--name=job", "--image=a", "--follow", "train") as screen:
        screen.wait_for("job is Pending (NoMatchingNodes)")
        screen.child.send_signal(signal.SIGINT)
        screen.wait_for("To stop it:  kubectl trainwarden delete job")
        assert screen.child.wait(timeout=30) == 130
    assert api.get("TrainingJob", "job")
