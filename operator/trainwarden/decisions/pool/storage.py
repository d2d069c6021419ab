"""Which data would be lost, or out of reach, without a node."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

from trainwarden.api.meta import Key
from trainwarden.api.monitor_spec import GPUMonitorSpec, Pool
from trainwarden.api.names import LOCAL_DATA_ANNOTATION
from trainwarden.decisions.monitor.opt_outs import is_disposable
from trainwarden.decisions.pool.snapshot import PoolSnapshot
from trainwarden.decisions.reporting import pod_name
from trainwarden.decisions.scheduling import has_labels, selects
from trainwarden.model.cluster import HOSTNAME, Demand, Node, Pod
from trainwarden.model.local_data import LocalData, local_data_of
from trainwarden.model.node_contents import NodeContents, PersistentVolume

_MAX_ENTRIES = 32
_MAX_PATH = 256
# Devices, sockets, drivers and the node's own files: no job keeps its work there.
_SYSTEM_FOLDERS = (
    *("/dev", "/proc", "/sys", "/run", "/var/run", "/etc", "/boot", "/var/log"),
    *("/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/src"),
    *("/usr/local/bin", "/usr/local/cuda", "/usr/local/nvidia", "/usr/share/zoneinfo"),
    *("/opt/cni", "/opt/rocm", "/home/kubernetes/bin"),
    *("/var/lib/kubelet", "/var/lib/containerd", "/var/lib/docker", "/var/lib/firmware"),
)
# These pods make and delete the folders of local PersistentVolumes, which count by themselves.
_PROVISIONER_POD = re.compile(r"(helper-pod-create|helper-pod-delete|init|cleanup|quota)-pvc-[0-9a-f]{8}-")
# They keep replicas on the nodes' disks, and a volume does not say on which.
_DRIVERS_ON_NODES = (
    "linstor.csi.linbit.com",
    "io.openebs.csi-mayastor",
    "cstor.csi.openebs.io",
    "jiva.csi.openebs.io",
    "pxd.portworx.com",
    "portworxVolume",
)
_REMOTE_DRIVERS = {
    *(f"{name}.csi.storage.gke.io" for name in ("pd", "filestore", "gcsfuse", "parallelstore", "lustre")),
    *(f"{name}.csi.azure.com" for name in ("disk", "file", "blob", "azurelustre")),
    *(f"{name}.csi.aws.com" for name in ("ebs", "efs", "fsx", "s3")),
    *("nfs.csi.k8s.io", "smb.csi.k8s.io", "csi.trident.netapp.io", "csi.juicefs.com", "csi.vastdata.com"),
    *("nfs", "iscsi", "fc", "cephfs", "rbd", "gcePersistentDisk", "azureDisk", "azureFile"),
    "driver.longhorn.io",  # its replicas are counted
}
# Rook puts its namespace in front. An OSD on a node is a pod with a hostPath, and keeps the node on itself.
_CEPH_DRIVERS = ("rbd.csi.ceph.com", "cephfs.csi.ceph.com")


def may_leave_data(pod: Pod) -> bool:
    return bool(pod.node and (pod.claims or pod.host_paths) and pod.has_run and not pod.belongs_to_node)


def is_tracked(pod: Pod, node: Node, spec: GPUMonitorSpec) -> bool:
    """Whether what the pod writes belongs in the node's annotation."""
    is_ours = spec.pool and not spec.pool.autoscaler and has_labels(node.meta.labels, spec.node_selector)
    return bool(is_ours) and may_leave_data(pod)


def claims_of(pods: Iterable[Pod]) -> set[Key]:
    return {(pod.meta.namespace, name) for pod in pods for name in pod.claims}


def with_data_of(
    pods: Sequence[Pod], volumes: Iterable[PersistentVolume], before: LocalData, pool: Pool
) -> LocalData:
    """A node's annotation, with what these pods of it may have written added."""
    paths = {path: pod_name(pod) for pod in pods for path in _written_paths(pod, pool)}
    claims = claims_of(pods)
    unpinned = {each.name: "/".join(each.claim) for each in _unpinned(volumes, pool) if each.claim in claims}
    all_paths = [*before.host_paths.items(), *(i for i in paths.items() if i[0] not in before.host_paths)]
    all_volumes = list((before.volumes | unpinned).items())
    return LocalData(
        host_paths=dict(all_paths[:_MAX_ENTRIES]),
        volumes=dict(all_volumes[:_MAX_ENTRIES]),
        incomplete=before.incomplete or max(len(all_paths), len(all_volumes)) > _MAX_ENTRIES,
    )


def _written_paths(pod: Pod, pool: Pool) -> Iterator[str]:
    for volume, path in pod.host_paths:
        path = _clean(path)
        # The whole root is what upgrade and debugging pods mount.
        is_system = path == "/" or _is_under(path, _SYSTEM_FOLDERS)
        is_exempt = is_disposable(pod, volume) or _PROVISIONER_POD.match(pod.meta.name)
        if not (is_system or is_exempt or _is_under(path, pool.ignore_host_paths)):
            yield path[:_MAX_PATH]


def _clean(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def _is_under(path: str, folders: Iterable[str]) -> bool:
    return any(f"{_clean(path)}/".startswith(f"{_clean(folder).rstrip('/')}/") for folder in folders)


def _unpinned(volumes: Iterable[PersistentVolume], pool: Pool) -> list[PersistentVolume]:
    """The hostPath volumes that name no node. Their data is wherever their pods have run."""
    on_hosts = (volume for volume in volumes if volume.on_host and not volume.node_terms)
    return [volume for volume in on_hosts if not _is_under(volume.path, pool.ignore_host_paths)]


def storage_blocker(snapshot: PoolSnapshot, node: Node, contents: NodeContents) -> str:
    if contents.storage_replicas:
        return "it holds Longhorn replicas; evict them from the node in Longhorn"
    for volume in contents.volumes:
        if volume.node_terms and _is_pinned(volume, node):
            return f"it holds the local volume {_volume_name(volume)}; move the data and delete the volume"
    return _known_data_blocker(snapshot, node, contents) or _possible_data_blocker(snapshot, node, contents)


def _known_data_blocker(snapshot: PoolSnapshot, node: Node, contents: NodeContents) -> str:
    pool, annotated = snapshot.pool, local_data_of(node)
    pods = [*contents.finished, *(node_pod.pod for node_pod in contents.pods)]
    # One that has yet to start counts too: evicting it would part it from what an earlier one wrote.
    data = with_data_of([pod for pod in pods if not pod.belongs_to_node], contents.volumes, annotated, pool)
    forget = f"delete any finished pod that used it, and run: kubectl annotate node {node.name} "
    forget += f"{LOCAL_DATA_ANNOTATION}-"
    for volume in _unpinned(contents.volumes, pool):
        if volume.name in data.volumes:
            return (
                f"it holds the hostPath volume {_volume_name(volume)}; move the data and delete the volume, "
                "or list its path in pool.ignoreHostPaths"
            )
    for path, pod in data.host_paths.items():
        if not _is_under(path, pool.ignore_host_paths):
            return (
                f"pod {pod} may have written to {path} on it; list the path in pool.ignoreHostPaths, "
                f"or copy the data off, {forget}"
            )
    if data.incomplete:
        return f"pods have written more to its disks than its annotation lists; copy the data off, {forget}"
    return ""


def _possible_data_blocker(snapshot: PoolSnapshot, node: Node, contents: NodeContents) -> str:
    """Data of which we cannot tell where it is."""
    pool = snapshot.pool
    for volume in contents.volumes:
        driver = volume.driver
        is_remote = driver in _REMOTE_DRIVERS or driver.endswith(_CEPH_DRIVERS)
        if volume.on_host or is_remote or driver in pool.remote_storage_drivers:
            continue
        # Replicas need not be on the nodes that may mount them.
        if driver in _DRIVERS_ON_NODES or (not pool.keeps_nodes and reaches(volume, node)):
            return (
                f"{driver} may keep the volume {_volume_name(volume)} on it; if that driver keeps nothing on "
                "this pool's nodes, list it in pool.remoteStorageDrivers"
            )
    if pool.keeps_nodes or node.meta.created >= snapshot.tracking_since:
        return ""
    older = [each for each in _unpinned(contents.volumes, pool) if each.created < snapshot.tracking_since]
    if not older:
        return ""
    annotated = {name for other in snapshot.cluster for name in local_data_of(other).volumes}
    mounted = claims_of(filter(may_leave_data, snapshot.pods))
    for volume in older:
        if volume.name not in annotated and volume.claim not in mounted:
            return (
                f"the hostPath volume {_volume_name(volume)} names no node, and may have been written here; "
                "give the volume a nodeAffinity, delete it, or list its path in pool.ignoreHostPaths"
            )
    return ""


def _volume_name(volume: PersistentVolume) -> str:
    return f"{volume.name} of claim {'/'.join(volume.claim)}"


def _is_pinned(volume: PersistentVolume, node: Node) -> bool:
    """As opposed to a disk that any node of a zone can attach."""
    names = {node.name, node.meta.labels.get(HOSTNAME, node.name)}
    kinds = ("matchExpressions", "matchFields")
    requirements = (each for term in volume.node_terms for kind in kinds for each in term.get(kind) or ())
    by_name = any(names.intersection(each.get("values") or ()) for each in requirements)
    return reaches(volume, node) and (volume.on_host or by_name)


def reaches(volume: PersistentVolume, node: Node) -> bool:
    return selects(Demand(node_terms=volume.node_terms), node)
