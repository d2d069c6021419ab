"""What a TrainingJob's pods are made of."""

import json
import re

import pytest

from tests.support.jobs import training_job
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.job_status import Target
from trainwarden.api.meta import Meta
from trainwarden.api.vendors import Vendor
from trainwarden.manifests import children
from trainwarden.manifests.pod import JobInputs, PodSettings

OWNER = Meta("bert", "team", "uid", labels={"app.kubernetes.io/instance": "argo"})
SETTINGS = PodSettings("trainwarden:1", runtime_classes={Vendor.CUDA: "nvidia"})


def spec_of(**fields):
    return TrainingJobSpec.model_validate(training_job(**fields)["spec"])


def template(target=None, **fields):
    plan = JobInputs(
        OWNER, spec_of(**fields), SETTINGS, target or Target(choice=0), "bert-1", 1, {"tok": "tokens"}
    )
    return children.job(plan)["spec"]["template"]


def trainer(**fields):
    return template(**fields)["spec"]["containers"][0]


def environment(**fields):
    """As the kubelet gives it to worker 1: a reference resolves only to an earlier variable."""
    values = {}
    for entry in trainer(**fields)["env"]:
        values[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda name: values[name[1]], entry.get("value", "1"))
    return values


def test_pytorch_variables_serve_torchrun_and_plain_python():
    values = environment(workers=2, gpusPerWorker=8)
    assert [values[f"PET_{name}"] for name in ("NNODES", "NPROC_PER_NODE", "NODE_RANK")] == ["2", "8", "1"]
    assert (values["MASTER_ADDR"], values["RANK"], values["WORLD_SIZE"]) == (
        "bert-1-0.bert-workers",
        "1",
        "2",
    )
    assert (values["TRAINWARDEN_PROCESSES"], "LOCAL_RANK" in values) == ("16", False)


def test_other_frameworks_get_their_own_variables():
    assert json.loads(environment(workers=2, framework="TensorFlow")["TF_CONFIG"]) == {
        "cluster": {"worker": ["bert-1-0.bert-workers:2222", "bert-1-1.bert-workers:2222"]},
        "task": {"type": "worker", "index": 1},
    }
    assert "TF_CONFIG" not in environment(framework="TensorFlow")
    assert environment(workers=2, framework="JAX")["JAX_PROCESS_ID"] == "1"
    assert all(name.startswith("TRAINWARDEN_") for name in environment(framework="None"))


def test_the_users_variables_win_and_can_refer_to_ours():
    env = [
        {"name": "PORT", "value": "7"},
        {"name": "MASTER_PORT", "value": "$(PORT)"},
        {"name": "A", "value": "$(RANK)"},
    ]
    values = environment(env=env, accelerators=[{"vendor": "CUDA", "env": [{"name": "PORT", "value": "8"}]}])
    assert (values["MASTER_PORT"], values["A"]) == ("8", "1")


def test_vendors_get_their_resource_toleration_and_runtime_class():
    cuda, rocm, cpu = (
        template(accelerators=[{"vendor": v}], gpusPerWorker=2)["spec"] for v in ("cuda", "amd", "cpu")
    )
    assert (cuda["runtimeClassName"], "runtimeClassName" in rocm) == ("nvidia", False)
    assert rocm["containers"][0]["resources"] == {"limits": {"amd.com/gpu": 2}}
    assert [toleration["key"] for toleration in rocm["tolerations"]] == ["amd.com/gpu", "sku"]
    assert "tolerations" not in cpu and "resources" not in cpu["containers"][0]
    assert (
        "runtimeClassName" not in template(accelerators=[{"vendor": "CUDA", "runtimeClassName": ""}])["spec"]
    )


def test_gpus_in_resources_are_refused_rather_than_overridden():
    with pytest.raises(ValueError, match="gpusPerWorker"):
        template(resources={"limits": {"nvidia.com/gpu": 4}})


def test_data_is_read_only_and_one_claim_is_one_volume():
    data = [
        {"claimName": "corpus", "mountPath": "/a", "subPath": "en"},
        {"claimName": "corpus", "mountPath": "/b", "readOnly": False},
        {"fromJob": "tok", "mountPath": "/c"},
        {"nfs": {"server": "nfs.example.com", "path": "/models"}, "mountPath": "/d"},
    ]
    pod = template(data=data, checkpoints={"claimName": "corpus"}, collector={"enabled": False})["spec"]
    assert pod["volumes"] == [
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
        {"name": "checkpoints", "persistentVolumeClaim": {"claimName": "corpus"}},
        {"name": "data-2", "persistentVolumeClaim": {"claimName": "tokens", "readOnly": True}},
        {"name": "data-3", "nfs": {"server": "nfs.example.com", "path": "/models"}},
    ]
    assert pod["containers"][0]["volumeMounts"][2:4] == [
        {"name": "checkpoints", "mountPath": "/a", "subPath": "en", "readOnly": True},
        {"name": "checkpoints", "mountPath": "/b"},
    ]


def test_the_template_wins_except_where_the_operator_depends_on_it():
    zone = {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}
    model = {"matchExpressions": [{"key": "model", "operator": "Exists"}]}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    theirs = {
        "metadata": {"labels": {"sidecar.istio.io/inject": "true", "trainwarden.dev/job": "other"}},
        "spec": {
            "restartPolicy": "Always",
            "affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [zone]}}},
            "containers": [{"name": "trainer", "volumeMounts": [{"name": "big", "mountPath": "/dev/shm"}]}],
        },
    }
    pod = template(Target(choice=0, node_terms=[model], avoid_nodes=["bad"]), template=theirs)
    assert template()["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
    assert pod["metadata"]["labels"]["sidecar.istio.io/inject"] == "true"
    assert (pod["metadata"]["labels"]["trainwarden.dev/job"], pod["spec"]["restartPolicy"]) == (
        "bert",
        "Never",
    )
    mounts = pod["spec"]["containers"][0]["volumeMounts"]
    assert [mount["name"] for mount in mounts if mount["mountPath"] == "/dev/shm"] == ["big"]
    (term,) = pod["spec"]["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"]
    assert [expression["key"] for expression in term["matchExpressions"]] == ["zone", "model"]
    assert term["matchFields"] == [{"key": "metadata.name", "operator": "NotIn", "values": ["bad"]}]


def test_the_checkpoint_claim_is_shared_and_nothing_ties_it_to_the_job():
    claim = children.checkpoint_claim(OWNER, spec_of(checkpoints={"size": "5Gi"}).checkpoints, workers=2)
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    assert "ownerReferences" not in claim["metadata"]
    assert claim["metadata"]["labels"] == {"trainwarden.dev/job": "bert"}
    assert "Prune=false" in claim["metadata"]["annotations"]["argocd.argoproj.io/sync-options"]


def test_the_shape_ignores_policy_and_never_changes_between_releases():
    assert (
        spec_of().pod_digest
        == spec_of(suspend=True, stall={"timeout": "5m"}, runID="b", workers=1).pod_digest
    )
    assert spec_of().pod_digest != spec_of(workers=2).pod_digest
    # Running jobs store it: a different value here would restart them on upgrade.
    assert spec_of().pod_digest == "b84969f7cd4cc7b0"


def test_a_label_may_be_named_like_a_list_of_the_pod():
    theirs = {"metadata": {"labels": {"env": "prod"}}, "spec": {"nodeSelector": {"env": "prod"}}}
    pod = template(accelerators=[{"vendor": "CUDA", "nodeSelector": {"pool": "a"}}], template=theirs)
    assert pod["spec"]["nodeSelector"] == {"pool": "a", "env": "prod"}
    assert pod["metadata"]["labels"]["env"] == "prod"


def test_workers_on_the_hosts_network_resolve_each_other_unless_the_template_has_its_own_policy():
    def policy(**pod):
        return template(workers=2, template={"spec": pod})["spec"].get("dnsPolicy")

    assert (policy(), policy(hostNetwork=True)) == (None, "ClusterFirstWithHostNet")
    assert policy(hostNetwork=True, dnsPolicy="None") == "None"


def test_pods_stay_out_of_istios_ambient_mesh():
    assert template()["metadata"]["labels"]["istio.io/dataplane-mode"] == "none"
