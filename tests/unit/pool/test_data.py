"""No node goes that may hold the only copy of somebody's data, and every other one goes."""

import pytest

from tests.support.monitor.pools import GKE, WEBHOOK
from tests.support.monitor.scenario import START, Scenario, pod, volume
from trainwarden.api.names import LOCAL_DATA_ANNOTATION

CLAIM = [{"name": "out", "persistentVolumeClaim": {"claimName": "data"}}]
HOST_PATH = volume(hostPath={"path": "/mnt/checkpoints"})


def writer(path="/mnt/results", name="bert-0", phase="Succeeded", owner="Job", source=None, **fields):
    return pod(
        name, owner, phase, volumes=[{"name": "out", "hostPath": {"path": path, **(source or {})}}], **fields
    )


@pytest.mark.parametrize("pool", [GKE, WEBHOOK])
def test_what_a_job_wrote_to_a_host_path_is_remembered_until_the_user_clears_it(pool):
    scenario = Scenario(pool, [writer()]).run().stays_on("team/bert-0 may have written to /mnt/results")
    scenario.pods.clear()
    scenario.run(60).stays_on(f"kubectl annotate node a {LOCAL_DATA_ANNOTATION}-")
    assert scenario.annotate({LOCAL_DATA_ANNOTATION: None}).run(6).calls


def test_a_host_path_volume_keeps_the_node_that_wrote_it_on_for_as_long_as_it_exists():
    scenario = Scenario(GKE, [pod("bert-0", "Job", volumes=CLAIM)], [HOST_PATH]).run(1)
    scenario.pods.clear()
    scenario.run().stays_on("hostPath volume pv of claim team/data")
    scenario.volumes = ()
    assert scenario.run(6).calls


def test_a_host_path_volume_of_unknown_place_keeps_on_the_nodes_that_are_older_than_our_tracking():
    def scenario(pool=GKE, pods=(), since=START):
        made = Scenario(pool, pods, [HOST_PATH])
        made.tracking_since = since
        return made.run()

    scenario().stays_on("names no node")
    scenario(since=0).goes_off()
    scenario(WEBHOOK).goes_off()
    scenario(pods=[pod("db-0", "StatefulSet", on="cpu", volumes=CLAIM)]).goes_off()
    scenario({**GKE, "ignoreHostPaths": ["/mnt"]}).goes_off()


@pytest.mark.parametrize(
    "body",
    [
        writer(container={"volumeMounts": [{"name": "out", "readOnly": True}]}),
        writer("/dev/infiniband"),
        writer("/"),
        writer("/home/kubernetes/bin/nvidia/"),
        writer("/tmp/mps.sock", source={"type": "Socket"}),
        writer("/var/lib/rancher/k3s/storage", "helper-pod-create-pvc-0b1c2d3e-1", owner=None),
        writer(owner="DaemonSet", phase="Running"),
        writer(
            metadata={"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "out"}}
        ),
        writer("/lustre/team"),
    ],
)
def test_a_host_path_with_nothing_to_lose_holds_nothing_up(body):
    Scenario({**GKE, "ignoreHostPaths": ["/lustre/"]}, [body]).run().goes_off()


@pytest.mark.parametrize("path", ["/lustre-local", "/development", "//data", "/usr/local/data"])
def test_a_folder_is_not_taken_for_one_whose_name_it_starts_with(path):
    Scenario({**GKE, "ignoreHostPaths": ["/lustre"]}, [writer(path)]).run().stays_on("may have written")


@pytest.mark.parametrize(
    "body",
    [
        writer(metadata={"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}}),
        writer("/", container={"volumeMounts": [{"name": "out", "subPath": "mnt/results"}]}),
        writer(name="init-pvc-dataset-x7k2p"),
    ],
)
def test_what_only_looks_disposable_is_kept(body):
    Scenario(GKE, [body]).run().stays_on("may have written to /mnt/results")


def test_an_annotation_that_overflows_or_cannot_be_read_keeps_the_node_on():
    scenario = Scenario(GKE, [writer(f"/cache/{n}", f"job-{n}") for n in range(32)] + [writer()]).run(1)
    scenario.pods.clear()
    scenario.spec = Scenario({**GKE, "ignoreHostPaths": ["/cache"]}).spec
    scenario.run().stays_on("more to its disks than its annotation lists")
    Scenario(GKE).annotate({LOCAL_DATA_ANNOTATION: "{"}).run().stays_on("than its annotation lists")


@pytest.mark.parametrize(
    ("pool", "source", "stays"),
    [
        (GKE, {"csi": {"driver": "linstor.csi.linbit.com"}}, True),
        (WEBHOOK, {"csi": {"driver": "linstor.csi.linbit.com"}}, True),
        (GKE, {"csi": {"driver": "new.example.com"}}, True),
        (GKE, {"flexVolume": {"driver": "example/lvm"}}, True),
        (WEBHOOK, {"csi": {"driver": "new.example.com"}}, False),
        ({**GKE, "remoteStorageDrivers": ["new.example.com"]}, {"csi": {"driver": "new.example.com"}}, False),
        (GKE, {"csi": {"driver": "pd.csi.storage.gke.io"}}, False),
        (GKE, {"csi": {"driver": "rook-ceph.cephfs.csi.ceph.com"}}, False),
        (GKE, {"nfs": {"server": "files"}}, False),
    ],
)
def test_a_storage_driver_must_be_known_to_keep_its_data_elsewhere(pool, source, stays):
    scenario = Scenario(pool, volumes=[volume(**source)]).run()
    scenario.stays_on("pool.remoteStorageDrivers") if stays else scenario.goes_off()
