"""The plugin against a real API server: kubectl's conventions, restarts, and what `doctor` finds."""

import re

import pytest
import yaml

from dev.cluster.operators import NAME
from dev.host.processes import run
from dev.toolchain import tools
from tests.support import workers
from tests.support.jobs import in_phase, reasons, status_when
from tests.support.monitor.objects import monitor, wait_state
from tests.support.views.user import User


@pytest.fixture
def admin(api, tmp_path):
    return User.of(api, tmp_path)


@pytest.fixture
def editor(api, operator_kubeconfig, tmp_path):
    """The chart's roles come with `operator_kubeconfig`."""
    edit = api.wait("ClusterRole", "edit", lambda role: "trainingjobs" in str(role["rules"]))
    return User.of(api, tmp_path, "editor", role=edit["metadata"]["name"])


def findings(user, code):
    checks = user.json("doctor", code=code)["checks"]
    assert all(check.get("fix") for check in checks if check["result"] in ("Warning", "Failed"))
    return "\n".join(f"{check['result']} {check['name']}: {check['finding']}" for check in checks)


def test_an_editor_restarts_a_job(control_plane, api, operator, editor):
    control_plane.add_node("gpu-1", vendor="CUDA")
    api.apply(workers.plain_job())
    workers.run(api)
    assert editor.run("restart", "job") == "trainingjob.trainwarden.dev/job restart requested\n"
    status = status_when(api, lambda status: status["attempt"] == 2)
    assert (reasons(status), status["restarts"]) == (["Requested"], 0)
    workers.succeed(api, of_job="job-2")
    assert "spec.runID" in editor.run("restart", "job", code=1)


def test_top_of_one_namespace_counts_the_gpus_that_all_hold(control_plane, api, admin, tmp_path):
    control_plane.add_node("gpu-1", vendor="CUDA", gpus=16)
    other = api.within(f"{api.namespace}-other")
    other.ensure_namespace()
    other.wait("ServiceAccount", "default")
    for owner, gpus in ((api, 3), (other, 4)):
        container = {"name": "a", "image": "a", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
        spec = {"nodeName": "gpu-1", "containers": [container]}
        owner.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"of-{gpus}"}, "spec": spec})
    try:
        page = admin.run("top", "-n", api.namespace)
        assert re.search(r"HELD +IN NAMESPACE\n +gpu-1 +\S+ +7/16 +3\n", page), page
        assert "pod/of-3" in page and "pod/of-4" not in page
        viewer = User.of(api, tmp_path, "viewer", role="view")
        api.kubectl("create", "clusterrole", api.namespace, "--verb=list", "--resource=nodes")
        grant = [f"--clusterrole={api.namespace}", f"--serviceaccount={api.namespace}:viewer"]
        api.kubectl("create", "clusterrolebinding", api.namespace, *grant)
        page = viewer.run("top", "-n", api.namespace)
        assert re.search(r"GPUS +IN NAMESPACE\n +gpu-1 +\S+ +16 +3\n", page), page
        assert "other namespaces: you may list pods" in page
    finally:
        other.delete("Pod", "of-4", grace=0)
        api.delete("Namespace", other.namespace)


def test_kubectl_and_the_shells_complete_the_names_of_jobs(api, admin):
    for name in ("bert", "gpt"):
        api.apply(workers.plain_job(name))
    kubectl = tools.program("kubectl")
    env = admin.env | {"PATH": f"{kubectl.parent}:{admin.env['PATH']}"}

    def offered(*words):
        return run([kubectl, "__complete", "trainwarden", *words], env=env).split()

    assert offered("logs", "") == ["bert", "gpt", ":4"]
    assert offered("status", "tj/g") == ["tj/gpt", ":4"]
    assert offered("-n", "default", "logs", "") == [":4"]
    assert offered("-n", "default", "logs", "-n", api.namespace, "b") == ["bert", ":4"]
    assert offered("top", "--namespace=kube-sy") == ["kube-system", ":4"]
    typed = {"_TRAINWARDEN_COMPLETE": "bash_complete", "COMP_WORDS": "trainwarden save b", "COMP_CWORD": "2"}
    assert run(["trainwarden"], env=env | typed) == "plain,bert\n"


def test_doctor_names_each_fault(control_plane, api, operator_kubeconfig, admin):
    control_plane.add_node("no-plugin", vendor=None, labels={"nvidia.com/gpu.present": "true"})
    control_plane.add_node("no-model", vendor="CUDA")
    api.patch("Node", "no-model", {"metadata": {"labels": {"nvidia.com/gpu.product": None}}})
    role = api.get("ClusterRole", f"{NAME}-jobs")
    fewer = [rule for rule in role["rules"] if rule["resources"] != ["pods/log"]]
    api.patch("ClusterRole", f"{NAME}-jobs", {"rules": fewer})
    try:
        found = findings(admin, code=1)
    finally:
        api.patch("ClusterRole", f"{NAME}-jobs", {"rules": role["rules"]})
    for pattern in (
        "Passed CRDs",
        "Failed Operator: There has been no leader",
        "Failed Operator RBAC: .* may not get pods/log.$",
        "Failed Nodes: .* offering none: no-plugin.$",
        "Warning Nodes: No label names the GPU model of no-model",
        "Warning Exporters: No GPUMonitor watches no-model.$",
    ):
        assert re.search(pattern, found, re.MULTILINE), found


@pytest.mark.long
def test_doctor_names_the_counters_that_are_off(control_plane, api, operator, prometheus, admin):
    control_plane.add_node("gpu-1", vendor="CUDA")
    api.apply(monitor(prometheus.url))
    wait_state(api, "gpu-1", "Idle")
    found = findings(admin, code=0)
    assert "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL, to see uncorrectable memory errors" in found
    assert "DCGM_FI_DEV_FB_USED" not in found


@pytest.mark.long
def test_doctor_reports_a_monitor_without_metrics(control_plane, api, operator, admin):
    control_plane.add_node("gpu-1", vendor="ROCm")
    kind = {"apiVersion": "trainwarden.dev/v1alpha1", "kind": "GPUMonitor", "metadata": {"name": "blind"}}
    api.apply({**kind, "spec": {"prometheus": {"url": operator.url}}})  # it answers, but is no Prometheus
    api.wait("GPUMonitor", "blind", lambda monitor: monitor["status"]["conditions"][0]["status"] == "False")
    found = findings(admin, code=1)
    assert "Passed Operator:" in found and "Failed Exporters: GPUMonitor blind" in found


@pytest.mark.long
def test_doctor_reports_missing_and_old_crds(api, admin):
    name = "gpumonitors.trainwarden.dev"
    definition = api.get("CustomResourceDefinition", name)
    whole = {"apiVersion": definition["apiVersion"], "kind": definition["kind"], "metadata": {"name": name}}
    old = yaml.safe_load(yaml.safe_dump(definition["spec"]))
    del old["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["dryRun"]
    try:
        api.apply({**whole, "spec": old})
        assert "It lacks spec.dryRun." in findings(admin, code=1)
        api.kubectl("delete", "crd", name)
        assert "Failed CRDs: Not installed: GPUMonitor." in findings(admin, code=1)
        assert "Is trainwarden installed?" in admin.run("top")
    finally:
        api.apply({**whole, "spec": definition["spec"]})
        api.kubectl("wait", "--for=condition=Established", f"crd/{name}")


@pytest.mark.long
def test_an_editor_gets_what_its_role_allows(control_plane, api, operator, editor):
    control_plane.add_node("gpu-1", vendor="CUDA")
    api.apply(workers.plain_job(gpusPerWorker=3))
    workers.run(api)
    page = editor.run("top")
    assert re.search(r"tj/job +3 ", page) and re.search(
        r"Could not read\n.*other namespaces.*\n +nodes: ", page
    )
    assert "idle" not in page.lower()
    assert "you may not list pods cluster-wide" in editor.run("top", "-A", code=1)
    found = findings(editor, code=0)
    assert "Passed Your RBAC" in found and "Skipped Nodes" in found
    assert "does not have the hook (CollectorDisabled)" in editor.run("stacks", "job", code=1)


@pytest.mark.long
def test_it_follows_the_conventions_of_kubectl(control_plane, api, operator, admin):
    assert "No TrainingJobs" in admin.run("status")
    assert admin.json("status") == {"items": []}
    api.apply(workers.plain_job(restarts={"limit": 0}))
    in_phase(api, "Pending")
    assert re.match(r"NAME +PHASE.*\njob +Pending", admin.run("status"))
    assert f"{api.namespace}  job" in admin.run("-n", "default", "status", "-A")
    assert '"job" not found' in admin.run("--namespace=default", "status", "job", code=1)
    assert (
        yaml.safe_load(admin.run("status", "trainingjob/job", "-o", "yaml"))["status"]["phase"] == "Pending"
    )
    assert "does not exist" in admin.run("status", "--context=other", code=1)
    assert "no kubeconfig" in admin.run("status", "--kubeconfig=missing", code=1)
    assert "use -n" in admin.run("status", "job", "-A", code=2)
    assert "no pod of it has a trainer log" in admin.run("logs", "job", code=1)
    assert "has no worker 4" in admin.run("logs", "job", "--worker=4", code=1)
    api.apply(workers.plain_job("unplaced", accelerators=[{"vendor": "ROCm"}]))
    assert "after 1s, unplaced " in admin.run("restart", "unplaced", "--wait", "--timeout=1s", code=1)

    control_plane.add_node("gpu-1", vendor="CUDA")
    [pod] = workers.run(api)
    with admin.on_terminal("status", "job", "--watch") as screen:
        screen.wait_for("Running")
        workers.end(api, pod, code=3)
        assert screen.child.wait(60) == 1
        screen.wait_for("Crashed")
