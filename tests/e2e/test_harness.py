"""The cluster that other tests lean on does what it says."""

import sys

import pytest

from dev.cluster.api import condition
from dev.toolchain import images

FETCH = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1], timeout=2).status)"


def serve(api, name, node):
    container = {
        "name": "main",
        "image": images.BASE,
        "command": ["python", "-m", "http.server", "8000"],
        "readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 1},
    }
    spec = {"nodeName": node.name, "containers": [container]}
    api.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
    return api.wait("Pod", name, lambda pod: condition(pod, "Ready")["status"] == "True")


def test_a_partition_cuts_two_pods_off_until_it_ends(api, cluster):
    one, other = serve(api, "one", cluster.cuda), serve(api, "other", cluster.rocm)
    fetch = ["exec", "one", "--", "python", "-c", FETCH, f"http://{other['status']['podIP']}:8000"]
    with cluster.partition(one, other), pytest.raises(Exception, match="timed out"):
        api.kubectl(*fetch)
    assert api.kubectl(*fetch) == "200\n"


def test_a_stopped_node_takes_its_pods_down_and_comes_back_with_its_gpus(api, cluster):
    serve(api, "server", cluster.rocm)
    cluster.rocm.stop()
    api.wait("Node", cluster.rocm.name, lambda node: condition(node, "Ready")["status"] == "Unknown", 120)
    cluster.rocm.start()
    api.wait("Pod", "server", lambda pod: pod["status"]["containerStatuses"][0]["restartCount"] == 1)
    assert api.get("Node", cluster.rocm.name)["status"]["allocatable"]["amd.com/gpu"] == "32"


def test_a_pod_reaches_the_api_by_name_and_this_machine_through_expose(api, cluster, gpus):
    serve(api, "client", cluster.cuda)
    python = ["exec", "client", "--", "python", "-c"]
    api.kubectl(*python, "import socket; socket.create_connection(('kubernetes.default.svc', 443), 20)")
    assert api.kubectl(*python, FETCH, cluster.expose(f"{gpus.url}/targets")) == "200\n"


def test_the_image_gives_a_non_root_user_compiled_code_and_the_files_for_pods(api, image):
    script = f"""if True:
        import os, sys, trainwarden.collector, trainwarden.controllers.operator
        assert sys.version_info[:2] == {sys.version_info[:2]}, "the tests run another Python than the image"
        assert os.path.exists(trainwarden.collector.__cached__)
        assert os.access("/opt/trainwarden/launcher", os.X_OK)
        assert os.access("/opt/trainwarden/hook/sitecustomize.py", os.R_OK)
    """
    container = {"name": "main", "image": image, "command": ["python", "-c", script]}
    spec = {"restartPolicy": "Never", "securityContext": {"runAsNonRoot": True}, "containers": [container]}
    api.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec})
    pod = api.wait("Pod", "p", lambda pod: pod["status"]["phase"] in ("Succeeded", "Failed"))
    assert pod["status"]["phase"] == "Succeeded"
