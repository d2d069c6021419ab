"""`top` and `doctor` on DRA nodes."""

import re

import pytest

from dev.fakes.dra_devices import AMD, amd_gpus, nvidia_gpus, nvlink_channels
from tests.support.dra import claiming_pod, mark_running
from tests.support.monitor.objects import monitor, wait_state
from tests.support.views.user import User
from tests.support.workers import plain_job, run

pytestmark = pytest.mark.long


@pytest.fixture
def fleet(api, control_plane, operator):
    control_plane.add_dra_node("nvidia", nvidia_gpus(4) + nvlink_channels())
    control_plane.add_dra_node("amd", amd_gpus(2))
    api.apply(plain_job(gpusPerWorker=3))
    run(api)
    claiming_pod(api, "notebook", 1, AMD)
    claiming_pod(api, "exporter", None, adminAccess=True)
    claiming_pod(api, "channel", 1, "compute-domain-default-channel.nvidia.com")
    for name in ("notebook", "exporter", "channel"):
        mark_running(api, name)


def checks_of(user, name):
    found = [check for check in user.json("doctor")["checks"] if check["name"] == name]
    return [(check["result"], check["finding"]) for check in found]


def test_top_shows_devices_and_their_holders(api, fleet, tmp_path):
    admin = User.of(api, tmp_path)
    top = admin.json("top")
    nodes = {node["name"]: (node["vendor"], node["gpus"], node["heldGpus"]) for node in top["nodes"]}
    assert nodes == {"amd": ("ROCm", 2, 1), "nvidia": ("CUDA", 4, 3)}
    assert {holder["name"]: holder["gpus"] for holder in top["holders"]} == {"job": 3, "notebook": 1}
    page = admin.run("top")
    assert re.search(r"nvidia .*H100.* 3/4", page) and re.search(r"amd .*MI300X.* 1/2", page), page


def test_a_user_with_one_namespace_sees_its_holders(api, fleet, tmp_path):
    api.wait("ClusterRole", "edit", lambda role: "trainingjobs" in str(role["rules"]))
    editor = User.of(api, tmp_path, "editor", role="edit")
    top = editor.json("top")
    assert {holder["name"]: holder["gpus"] for holder in top["holders"]} == {"job": 3, "notebook": 1}
    assert [result for result, _ in checks_of(editor, "Nodes")] == ["Skipped"]


def test_doctor_accepts_dra_nodes_and_names_one_whose_driver_is_missing(
    api, control_plane, fleet, prometheus, tmp_path
):
    admin = User.of(api, tmp_path)
    control_plane.add_dra_node("spare", nvidia_gpus(1))
    api.apply(monitor(prometheus.url))
    wait_state(api, "spare", "Idle")
    assert {result for result, _ in checks_of(admin, "Nodes")} == {"Passed"}

    control_plane.add_dra_node("no-driver", nvlink_channels(), {"nvidia.com/gpu.present": "true"})
    [failed] = [check for check in admin.json("doctor", code=1)["checks"] if check["result"] == "Failed"]
    assert failed["finding"].endswith(": no-driver.") and "DRA" in failed["fix"]
