"""What each kind becomes."""

import pytest

from tests.support.converting import SAMPLES, convert, documents
from tests.support.examples import jobs_made_from

MASTER, WORKER = "spec.pytorchReplicaSpecs.Master", "spec.pytorchReplicaSpecs.Worker"


def pytorchjob(replicas, container=None, **spec):
    template = {"spec": {"containers": [{"name": "pytorch", "image": "train:1", **(container or {})}]}}
    specs = {kind: {"replicas": count, "template": template} for kind, count in replicas.items()}
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "metadata": {"name": "job"},
        "spec": {"pytorchReplicaSpecs": specs, **spec},
    }


def variables(result):
    return {variable["name"]: variable.get("value") for variable in result.spec.get("env", [])}


def test_a_master_and_its_workers_become_one_set_of_workers():
    result = convert(SAMPLES["pytorchjob"].read_bytes())
    assert result.code == 0
    assert result.jobs[0]["metadata"] == {"name": "bert", "labels": {"kueue.x-k8s.io/queue-name": "research"}}
    assert result.spec == {
        "workers": 4,
        "image": "example.com/bert:1",
        "command": [
            "torchrun",
            "--node_rank=$(TRAINWARDEN_WORKER)",
            "--master_addr=$(TRAINWARDEN_LEADER)",
            "train.py",
        ],
        "args": ["--lr", "1e-4"],
        "env": [{"name": "PET_NPROC_PER_NODE", "value": "4"}, {"name": "SEED", "value": "010"}],
        "gpusPerWorker": 2,
        "accelerators": [{"vendor": "CUDA", "nodeSelector": {"pool": "a100"}}],
        "resources": {"requests": {"cpu": 0.5, "memory": "16Gi"}},
        "data": [
            {"claimName": "corpus", "mountPath": "/data", "subPath": "en", "readOnly": True},
            {
                "nfs": {"server": "nfs.example.com", "path": "/results"},
                "mountPath": "/results",
                "readOnly": False,
            },
        ],
        "maxRunTime": "1d1h1m1s",
        "deletePodsAfter": "10m",
        "priorityClassName": "high",
        "scheduleTimeout": "2m",
        "restarts": {"limit": 5},
        "template": {
            "metadata": {"annotations": {"sidecar.istio.io/inject": "false"}},
            "spec": {
                "containers": [
                    {"name": "trainer", "volumeMounts": [{"name": "scripts", "mountPath": "/scripts"}]},
                    {"name": "logs", "image": "example.com/shipper:1"},
                ],
                "tolerations": [{"key": "dedicated", "value": "training", "effect": "NoSchedule"}],
                "volumes": [{"name": "scripts", "configMap": {"name": "scripts", "defaultMode": 0o755}}],
            },
        },
    }


def test_where_the_master_differs_is_reported_and_where_it_agrees_is_not():
    notes = convert(SAMPLES["pytorchjob"].read_bytes()).notes
    container = f"{MASTER}.template.spec.containers[0]"
    own = {path.removeprefix(container): reason for path, reason in notes.items() if path.startswith(MASTER)}
    assert own.keys() == {".command[1]", ".command[2]", ".env[0]", ".env[2]", ".volumeMounts[1]"}
    assert "does not have WANDB_MODE" in own[".env[2]"]
    assert "Master did not have this" in notes[f"{WORKER}.template.metadata"]


def test_a_master_with_another_command_is_reported():
    job = documents("pytorchjob")[0]
    job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0]["args"] = ["--serve"]
    result = convert(job)
    assert result.spec["args"] == ["--lr", "1e-4"]
    assert "differs" in result.notes[f"{MASTER}.template.spec.containers[0].args"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["--node-rank", "1"], ["--node-rank", "$(TRAINWARDEN_WORKER)"]),
        (["go --machine_rank 1 a.py"], ["go --machine_rank $(TRAINWARDEN_WORKER) a.py"]),
        (["tcp://job-master-0:23456"], ["tcp://$(TRAINWARDEN_LEADER):23456"]),
        (["--node_rank=$RANK", "/logs/job-master-0", "my-job-master-0", "--epochs", "1"], None),
    ],
)
def test_fixed_ranks_and_the_masters_host_name_are_rewritten(before, after):
    assert convert(pytorchjob({"Master": 1, "Worker": 1}, {"args": before})).spec["args"] == (after or before)


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        ("job-worker-1", "will not exist"),
        ("training.kubeflow.org/replica-index", "will not have"),
        ("${HOSTNAME##*-}", "host name"),
    ],
)
def test_what_still_refers_to_kubeflows_pods_is_reported(word, reason):
    assert reason in convert(pytorchjob({"Master": 1, "Worker": 2}, {"args": [word]})).stderr


@pytest.mark.parametrize(
    ("processes", "gpus", "command", "expected"),
    [
        ("auto", 8, "torchrun", {}),
        ("8", 8, "torchrun", {}),
        ("2", 0, "torchrun", {"PET_NPROC_PER_NODE": "2"}),
        ("cpu", 0, "torchrun", {"PET_NPROC_PER_NODE": "cpu"}),
        ("8", 8, "python", {"WORLD_SIZE": "24"}),
    ],
)
def test_processes_and_world_size_stay_as_kubeflow_had_them(processes, gpus, command, expected):
    container = {"command": [command], "resources": {"limits": {"nvidia.com/gpu": gpus}}}
    result = convert(pytorchjob({"Master": 1, "Worker": 2}, container, nprocPerNode=processes))
    assert variables(result) == expected
    assert result.spec["accelerators"] == [{"vendor": "CUDA" if gpus else "CPU"}]


def test_a_named_port_stays_the_masters_port():
    container = {"ports": [{"name": "pytorchjob-port", "containerPort": 1234}]}
    result = convert(pytorchjob({"Master": 1, "Worker": 1}, container))
    assert variables(result) == {"MASTER_PORT": "1234", "PET_MASTER_PORT": "1234"}


def test_an_elastic_job_gets_a_fixed_size_and_a_rendezvous_only_if_its_command_names_one():
    policy = {"minReplicas": 1, "maxReplicas": 2, "rdzvBackend": "c10d", "nProcPerNode": 2}
    plain = convert(pytorchjob({"Worker": 2}, {"command": ["torchrun"]}, elasticPolicy=policy))
    assert (plain.spec["workers"], variables(plain)) == (2, {"PET_NPROC_PER_NODE": "2"})
    assert plain.notes.keys() == {"spec.elasticPolicy.minReplicas", "spec.elasticPolicy.rdzvBackend"}
    named = convert(pytorchjob({"Worker": 2}, {"args": ["--rdzv_backend=c10d"]}, elasticPolicy=policy))
    assert variables(named)["PET_RDZV_ENDPOINT"] == "$(TRAINWARDEN_LEADER):$(MASTER_PORT)"


def test_a_job_that_kueue_has_suspended_does_not_stay_suspended():
    job = pytorchjob({"Master": 1}, runPolicy={"suspend": True})
    assert convert(job).spec["suspend"] is True
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "research"}
    result = convert(job)
    assert "suspend" not in result.spec and "Kueue" in result.notes["spec.runPolicy"]


@pytest.mark.parametrize(("name", "shared"), [("corpus", True), ("data-0", False)])
def test_a_claim_that_data_cannot_express_stays_in_the_template(name, shared):
    mount = {"name": name, "mountPath": "/data"}
    job = pytorchjob({"Master": 1}, {"volumeMounts": [mount]})
    pod = job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]
    pod["volumes"] = [{"name": name, "persistentVolumeClaim": {"claimName": "corpus"}}]
    if shared:
        pod["initContainers"] = [{"name": "fetch", "image": "fetch:1", "volumeMounts": [mount]}]
    spec = convert(job).spec
    assert "data" not in spec and spec["template"]["spec"]["volumes"] == pod["volumes"]


def test_a_tfjob_with_a_chief_and_no_command():
    result = convert(SAMPLES["tfjob"].read_bytes())
    assert result.spec == {
        "framework": "TensorFlow",
        "workers": 3,
        "image": "example.com/mnist:rocm",
        "args": ["--epochs", "5", "--note", "y"],
        "gpusPerWorker": 1,
        "accelerators": [{"vendor": "ROCm"}],
        "serviceAccountName": "trainer",
        "deletePodsAfter": "1s",
        "restarts": {"limit": 0},
    }
    assert "only workers" in result.notes["spec.tfReplicaSpecs.Evaluator"]
    assert "worker 0" in result.notes["spec.tfReplicaSpecs.Chief"]


def test_a_trainjob_is_merged_over_its_runtime():
    result = convert(SAMPLES["trainjob"].read_bytes())
    assert result.spec == {
        "workers": 4,
        "image": "example.com/torch:2",
        "command": ["torchrun", "tune.py"],
        "env": [
            {"name": "PET_NPROC_PER_NODE", "value": "3"},
            {"name": "NCCL_DEBUG", "value": "INFO"},
            {"name": "HF_HOME", "value": "/cache"},
        ],
        "gpusPerWorker": 1,
        "accelerators": [{"vendor": "CUDA", "resourceName": "nvidia.com/mig-1g.10gb"}],
        "resources": {"limits": {"memory": "8Gi"}},
        "serviceAccountName": "tuner",
        "suspend": True,
        "restarts": {"limit": 7},
        "template": {
            "spec": {
                "containers": [
                    {"name": "trainer", "volumeMounts": [{"name": "cache", "mountPath": "/cache"}]}
                ],
                "volumes": [{"name": "cache", "emptyDir": {}}],
            }
        },
    }
    assert "spec.initializer" in result.notes and "skipped" not in result.stderr


def test_two_trainjobs_share_a_runtime():
    job, runtime = documents("trainjob")
    first, second = convert([runtime, job, job]).jobs
    assert first == second


def test_a_trainjob_without_its_runtime_needs_an_image():
    job, _ = documents("trainjob")
    refused = convert(job)
    assert (refused.code, refused.jobs) == (1, [])
    assert "kubectl get clustertrainingruntime torch -o yaml" in refused.stderr
    result = convert(job, "--image", "mine:1")
    assert (result.spec["image"], result.spec["workers"]) == ("mine:1", 4)
    assert "PyTorch is assumed" in result.notes["spec.runtimeRef"]


@pytest.mark.parametrize(
    "overrides",
    [
        {"podSpecOverrides": [{"targetJobs": [{"name": "node"}], "nodeSelector": {"pool": "a"}}]},
        {
            "podTemplateOverrides": [
                {"targetJobs": [{"name": "node"}], "spec": {"nodeSelector": {"pool": "a"}}}
            ]
        },
    ],
)
def test_the_overrides_of_earlier_releases_apply(overrides):
    job, runtime = documents("trainjob")
    job["spec"] |= overrides
    assert convert([job, runtime]).spec["accelerators"][0]["nodeSelector"] == {"pool": "a"}


def test_a_trainjob_without_gpus_keeps_a_process_for_each_cpu():
    job, runtime = documents("trainjob")
    job["spec"]["trainer"] = {"resourcesPerNode": {"requests": {"cpu": "2500m"}, "limits": {"cpu": 8}}}
    assert variables(convert([job, runtime]))["PET_NPROC_PER_NODE"] == "3"


def test_an_indexed_job_with_a_sidecar():
    result = convert(SAMPLES["job"].read_bytes())
    spec = result.spec
    assert (spec["framework"], spec["workers"], spec["gpusPerWorker"]) == ("None", 2, 8)
    assert spec["restarts"] == {"limit": 2, "fatalExitCodes": [42]}
    assert spec["accelerators"] == [{"vendor": "CUDA", "runtimeClassName": "nvidia"}]
    assert spec["env"][0]["valueFrom"]["resourceFieldRef"]["containerName"] == "trainer"
    assert (
        "    cd /données\n    torchrun --node_rank=$JOB_COMPLETION_INDEX --master_addr=$(TRAINWARDEN_LEADER) "
        in result.stdout
    )
    pod = jobs_made_from(result.jobs)[0]["spec"]["template"]["spec"]
    assert [container["name"] for container in pod["containers"]] == ["trainer", "collector-sidecar"]


@pytest.mark.parametrize(
    ("sample", "old", "new", "error"),
    [
        ("tfjob", "Evaluator", "PS", "spec.tfReplicaSpecs.PS: a TrainingJob has only workers"),
        ("trainjob", "torch: {}", "mpi: {}", "does not start mpirun"),
        ("trainjob", "[torchrun, tune.py]", "[tune, run]", "spec.trainer.command: Kubeflow completes"),
        ("job", "completions: 2", "completions: 10", "spec.completions: this Job runs 10 pods, 2 at a time"),
        ("job", "gpu: 8", "gpu: 8, amd.com/gpu: 8", "one kind of GPU"),
        ("job", "gpu: 8", "gpu: 0.5", "limits['nvidia.com/gpu']: must be a whole number, not '0.5'"),
        ("job", "[sh, -c]", "sh -c", "containers[1].command: must be a list"),
        ("job", "image: example.com/resnet:1", "", "containers[1].image: is missing"),
        ("pytorchjob", "replicas: 3", "replicas: $WORKERS", "Worker.replicas: must be a whole number"),
        ("pytorchjob", "replicas: 3", "replicas: 5000", "spec.workers would be invalid"),
        ("pytorchjob", "pytorchReplicaSpecs", "replicaSpecs", "spec.pytorchReplicaSpecs: is missing"),
    ],
)
def test_a_job_that_could_not_work_is_refused_and_the_others_are_still_printed(sample, old, new, error):
    result = convert(SAMPLES[sample].read_text().replace(old, new) + "---\n" + SAMPLES["tfjob"].read_text())
    assert (result.code, len(result.jobs)) == (1, 1)
    assert error in result.stderr
