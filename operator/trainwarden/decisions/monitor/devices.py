"""How many GPUs and slices a node has, by its resources and labels."""

import math
from collections.abc import Iterable

from trainwarden.api.vendors import PRODUCT_LABELS, Vendor
from trainwarden.model.cluster import Node, Pod, Resources
from trainwarden.model.dra import ResourceClaim
from trainwarden.model.gpu_types import without_dra

_SHARING_LABELS = ("nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")


def sharers(node: Node) -> int:
    """How many pods time-slicing or HAMi lets onto one GPU."""
    labelled = max(1, *(_number(node, label) for label in _SHARING_LABELS))
    physical = node.hami_gpus or (labelled == 1 and _number(node, "nvidia.com/gpu.count"))
    return max(labelled, math.ceil(node.gpus.get("nvidia.com/gpu", 0) / physical) if physical else 1)


def expected_devices(node: Node) -> tuple[int, int]:
    """The node's whole GPUs and its slices."""
    labels, gpus = node.meta.labels, node.installed_gpus
    slices = sum(count for name, count in gpus.items() if is_slice(name))
    whole = math.ceil((sum(gpus.values()) - slices) / sharers(node))
    if not slices:  # the label also counts a GPU that the device plugin has withdrawn
        whole = max(whole, _number(node, "nvidia.com/gpu.count"), node.hami_gpus)
    if (
        "-MIG-" in labels.get(PRODUCT_LABELS[Vendor.CUDA], "")
        or "cloud.google.com/gke-gpu-partition-size" in labels
    ):
        return 0, whole + int(slices)
    return whole, math.ceil(slices / max(1, *(_slice_sharers(node, name) for name in [*gpus, ""])))


def _slice_sharers(node: Node, resource: str) -> int:
    return _number(node, f"{resource.removesuffix('.shared')}.replicas") if is_slice(resource) else 1


def is_slice(resource: str) -> bool:
    return resource.startswith(
        ("nvidia.com/mig-", "amd.com/dpx", "amd.com/tpx", "amd.com/qpx", "amd.com/cpx")
    )


def _number(node: Node, label: str) -> int:
    text = node.meta.labels.get(label, "")
    return int(text) if text.isdecimal() else 0


def gpu_count(gpus: Resources) -> int:
    return round(sum(gpus.values()))


def held_gpus(pods: Iterable[Pod], claims: Iterable[ResourceClaim]) -> int:
    """Of one node. A device counts once, however many pods share it."""
    devices = {device for claim in claims for device in claim.devices}
    return len(devices) + sum(gpu_count(without_dra(pod.demand.gpus)) for pod in pods)
