"""Each way of installing ends with a completed job."""

import json
import shutil

import pytest
import yaml

from dev import REPO
from dev.cluster.api import ApiError, condition
from dev.cluster.operators import CHART, NAME, image_values, restricted_namespace
from dev.host.waiting import wait_for
from dev.toolchain import images
from tests.support.installing import first_job, helm, install
from tests.support.jobs import in_phase, name_of, pods_of
from tests.support.views.user import User

pytestmark = pytest.mark.long


def completes(api, name="first", **spec):
    """Returns its pod."""
    api.apply(first_job(name, **spec))
    assert in_phase(api, "Succeeded", name)["progress"]["step"] == 5
    api.kubectl("wait", "--for=condition=Complete", "--timeout=0", f"trainingjob/{name}")
    [pod] = pods_of(api, name)
    return pod


def test_kubectl(api, operator, tmp_path):
    deploy = shutil.copytree(REPO / "deploy", tmp_path / "deploy")
    kustomization = yaml.safe_load((deploy / "kustomization.yaml").read_text())
    image = image_values(images.OPERATOR)
    kustomization["images"][0] |= {"newName": image["repository"], "newTag": image["tag"]}
    (deploy / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    operator.api.kubectl("apply", "--server-side", "-f", REPO / "crds")
    operator.api.kubectl("apply", "-k", deploy)
    assert completes(api)["spec"]["initContainers"][0]["image"] == images.OPERATOR

    def may(role, verb, resource):
        who = {
            "user": role,
            "resourceAttributes": {"group": "trainwarden.dev", "resource": resource, "verb": verb},
        }
        review = api.send("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": who})
        return review["status"]["allowed"]

    allowed = set()
    for role in ("view", "edit", "admin"):
        api.kubectl("create", "clusterrolebinding", f"test-{role}", f"--clusterrole={role}", f"--user={role}")
        wait_for(lambda role=role: may(role, "list", "trainingjobs"))
        allowed |= {
            f"{role} {resource}"
            for resource in ("trainingjobs", "gpumonitors")
            if may(role, "create", resource)
        }
    assert allowed == {"edit trainingjobs", "admin trainingjobs"}

    operator.api.kubectl("delete", "-k", deploy)
    assert api.get("TrainingJob", "first") and not api.get("ClusterRole", f"{NAME}-jobs")


def test_helm_with_the_values_of_each_platform(api, cluster, operator):
    """The nodes get the platform's labels, and nothing else of it. Each install upgrades the one before."""
    api.apply(
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": "nvidia"},
            "handler": "runc",
        }
    )
    metadata_server = {"iam.gke.io/gke-metadata-server-enabled": "true"}
    system = {"node-role.kubernetes.io/control-plane": "true", "kubernetes.azure.com/mode": "system"}
    cluster.rocm.advertise(0, system | metadata_server)
    cluster.cuda.advertise(1, {"cloud.google.com/gke-accelerator": "nvidia-l4"} | metadata_server)
    for platform in ("k3s", "gke", "aks"):
        notes = install(api, f"--values={CHART}/values-{platform}.yaml")
        assert "in all namespaces" in notes and ("client-id" in notes) == (platform == "aks")
        replicas = 1 if platform == "k3s" else 2
        pods = wait_for(lambda: operator.api.list("Pod"), lambda pods, wanted=replicas: len(pods) == wanted)
        assert {pod["spec"]["nodeName"] for pod in pods} == {cluster.rocm.name}
        worker = completes(api, platform)["spec"]
        assert worker["nodeName"] == cluster.cuda.name
        assert worker.get("runtimeClassName") == ("nvidia" if platform == "k3s" else None)


def test_two_replicas_that_watch_one_namespace(api, operator, tmp_path):
    api.apply(restricted_namespace(api.namespace))
    policy = {"enabled": True, "egress": [{"ports": [{"port": 6443}]}]}
    notes = install(api, replicas=2, watchNamespaces=[api.namespace], logFormat="json", networkPolicy=policy)
    assert f"kubectl apply --namespace {api.namespace} -f" in notes
    assert len({pod["spec"]["nodeName"] for pod in operator.api.list("Pod")}) == 2
    elsewhere = api.within("default")
    elsewhere.apply(first_job())
    api.apply(first_job())
    in_phase(api, "Running", "first")

    log = operator.log()
    assert all(json.loads(line) for line in log.splitlines()) and "forbidden" not in log.lower()
    leader = operator.api.get("Lease", NAME)["spec"]["holderIdentity"].rpartition("_")[0]
    [standby] = {name_of(pod) for pod in operator.api.list("Pod")} - {leader}
    operator.api.evict(leader)
    with pytest.raises(ApiError, match="disruption budget"):
        operator.api.evict(standby)
    assert in_phase(api, "Succeeded", "first")["attempt"] == 1
    assert not condition(elsewhere.get("TrainingJob", "first"), "Scheduled") and not elsewhere.list("Job")

    checks = User.of(api, tmp_path).json("doctor")["checks"]
    passed = {check["name"] for check in checks if check["result"] == "Passed"}
    assert {"Operator", "Operator RBAC", "Namespace"} <= passed

    helm(api, "uninstall", NAME)
    assert not api.list("Role")
