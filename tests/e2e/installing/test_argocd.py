"""deploy/argocd under the real Argo CD, from a git repository, through the life of a job."""

import shutil

import pytest
import yaml

from dev import REPO
from dev.cluster import argocd
from dev.cluster.operators import NAME, image_values
from dev.host.processes import Process, run
from dev.host.waiting import wait_for
from dev.toolchain import images, tools
from tests.support.installing import first_job
from tests.support.jobs import in_phase, pods_of, reasons, status_when
from tests.support.workers import claim

pytestmark = pytest.mark.long

ROOT, JOBS = "trainwarden-root", "trainwarden-jobs"
CRASH_ONCE = """
import os, sys, time
while not os.path.exists("/checkpoints/crash"):
    time.sleep(0.1)
if os.environ["TRAINWARDEN_ATTEMPT"] == "1":
    sys.exit(1)
"""


class Repository:
    """This project's chart and Applications, with the edits that docs/argocd.md asks for."""

    def __init__(self, folder):
        self.folder = folder
        for part in ("charts", "deploy"):
            shutil.copytree(REPO / part, folder / part)
        for path in [folder / "deploy/argocd/root.yaml", *folder.glob("deploy/argocd/applications/*")]:
            application = yaml.safe_load(path.read_text())
            source = application["spec"]["source"]
            source["repoURL"] = folder.as_uri()
            if "helm" in source:
                source["helm"]["valuesObject"]["image"] = image_values(images.OPERATOR)
            path.write_text(yaml.safe_dump(application))
        self._git("init")

    def commit(self, *objects):
        """Makes these the content of the jobs' folder, and returns the revision."""
        (self.folder / "deploy/first-job/job.yaml").write_text(yaml.safe_dump_all(objects))
        self._git("add", "--all")
        self._git("commit", "--no-gpg-sign", "--message=Change the jobs")
        return self._git("rev-parse", "HEAD").strip()

    def _git(self, *arguments):
        return run(
            ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments], cwd=self.folder
        )


def refreshed(argo, name):
    """The Application, once Argo CD has compared it afresh."""
    key = "argocd.argoproj.io/refresh"
    argo.patch("Application", name, {"metadata": {"annotations": {key: "normal"}}})
    return argo.wait("Application", name, lambda now: key not in now["metadata"].get("annotations", {}))


def settles(argo, name, health, revision):
    __tracebackhide__ = True

    def state():
        status = argo.get("Application", name)["status"]
        sync = status["sync"]
        return sync["status"], status["health"]["status"], status["operationState"]["phase"], sync["revision"]

    argo.wait("Application", name, timeout=120)
    refreshed(argo, name)
    try:
        wait_for(state, lambda now: now == ("Synced", health, "Succeeded", revision), 90, name)
    except TimeoutError as error:
        error.add_note(yaml.safe_dump(argo.get("Application", name).get("status")))
        raise


def sync_watch(argo, log):
    columns = "--output=custom-columns=SYNC:.status.sync.status"
    target = [
        f"--kubeconfig={argo.kubeconfig}",
        f"--namespace={argo.namespace}",
        f"--cache-dir={log.parent}/kube",
    ]
    return Process(
        [tools.program("kubectl"), *target, "get", "application", JOBS, "--watch", "--no-headers", columns],
        log,
    )


def test_the_life_of_a_job_in_git(api, cluster, operator, prometheus, tmp_path):
    git, training = Repository(tmp_path / "git"), api.within("training")
    # The API server adds defaults inside these lists, and Argo CD must not take them for drift.
    job = first_job(data=[{"claimName": "corpus", "mountPath": "/data"}], env=[{"name": "A"}])
    job["spec"]["command"][2] = CRASH_ONCE + job["spec"]["command"][2]
    monitor = {"apiVersion": job["apiVersion"], "kind": "GPUMonitor", "metadata": {"name": "all"}}
    monitor["spec"] = {"prometheus": {"url": cluster.expose(prometheus.url)}, "interval": "5s"}
    corpus = claim("corpus")
    revision = git.commit(job, corpus, monitor)

    with argocd.argocd(api, tmp_path / "argocd") as argo:
        argo.kubectl("patch", "configmap", "argocd-cm", "--patch-file", REPO / "deploy/argocd/health.yaml")
        argo.kubectl("apply", "-f", git.folder / "deploy/argocd/root.yaml")

        # The jobs' wave waits for the operator.
        argo.wait("Application", JOBS, timeout=150)
        assert operator.api.get("Deployment", NAME)["status"].get("availableReplicas") == 1
        settles(argo, NAME, "Healthy", revision)
        settles(argo, JOBS, "Progressing", revision)
        in_phase(training, "Running", "first")
        checkpoints = cluster.folder(training, "first-checkpoints")

        # A restart, the end and the expiry of the pods are no drift, so self-heal does nothing.
        with sync_watch(argo, tmp_path / "sync.log") as watch:
            watch.wait_until(watch.log)
            synced = refreshed(argo, JOBS)["status"]["history"]
            (checkpoints / "crash").touch()
            status_when(training, lambda status: status["attempt"] == 2, "first")
            refreshed(argo, JOBS)
            finished = in_phase(training, "Succeeded", "first")
            assert reasons(finished) == ["Crashed"]
            settles(argo, JOBS, "Healthy", revision)
            training.kubectl("delete", "jobs", "--all", "--cascade=foreground")
            assert refreshed(argo, JOBS)["status"]["history"] == synced
            assert watch.running and set(watch.log().split()) == {"Synced"}
        settles(argo, ROOT, "Healthy", revision)

        # When self-heal does undo an edit, the job stays finished.
        training.patch("TrainingJob", "first", {"spec": {"framework": "JAX"}})
        healed = training.wait(
            "TrainingJob",
            "first",
            lambda now: (
                now["spec"]["framework"] == "None"
                and now["status"]["observedGeneration"] == now["metadata"]["generation"]
            ),
        )["status"]
        assert (healed["attempt"], healed["completionTime"]) == (2, finished["completionTime"])
        assert not pods_of(training, "first") and (checkpoints / "step").read_text() == "5"

        # A new runID runs it again, from its checkpoint.
        job["spec"]["runID"] = "two"
        settles(argo, JOBS, "Healthy", git.commit(job, corpus, monitor))
        assert (checkpoints / "step").read_text() == "10"

        # A failed job is Degraded, and pruning keeps the checkpoints.
        failing = first_job("failing", command=["sh", "-c", "exit 3"], restarts={"fatalExitCodes": [3]})
        settles(argo, JOBS, "Degraded", git.commit(failing, monitor))
        assert training.get("TrainingJob", "failing")["status"]["reason"] == "FatalExitCode"
        wait_for(lambda: not training.get("TrainingJob", "first"), what="the job to be pruned")
        assert (
            "deletionTimestamp" not in training.get("PersistentVolumeClaim", "first-checkpoints")["metadata"]
        )

        # Deleting everything, with a job running, ends and keeps the data.
        endless = first_job("endless", command=["sleep", "3600"])
        settles(argo, JOBS, "Progressing", git.commit(endless, monitor))
        in_phase(training, "Running", "endless")
        argo.kubectl("delete", "application", ROOT, "--timeout=120s")
        assert not argo.list("Application")

    assert (
        not training.list("TrainingJob")
        and not api.list("GPUMonitor")
        and not operator.api.list("Deployment")
    )
    wait_for(lambda: not training.list("Pod"), what="the job's pods to go")
    claims = training.list("PersistentVolumeClaim")
    assert [each["metadata"].get("deletionTimestamp") for each in claims] == [None] * 3
    assert (checkpoints / "step").read_text() == "10"
