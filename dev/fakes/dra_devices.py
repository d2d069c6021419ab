"""The DeviceClasses and ResourceSlices of NVIDIA's and AMD's DRA drivers, with the documented attributes."""

import itertools
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dev.cluster.api import Object, Objects
from dev.toolchain import tools

SERVED = tools.KUBE_VERSION >= "1.34"  # whether the local clusters have this API
API_VERSION = "resource.k8s.io/v1"
NVIDIA, AMD, NVLINK = "gpu.nvidia.com", "gpu.amd.com", "compute-domain.nvidia.com"

# With no device plugin there is no labeller either, so nothing but the slices names the model.
NODE_LABELS = {
    NVIDIA: {"nvidia.com/gpu.present": "true"},
    AMD: {"feature.node.kubernetes.io/amd-gpu": "true"},
    NVLINK: {},
}

# An H100's MIG profiles: NVML's ID, MiB of memory, multiprocessors, memory slices, and where they can begin.
_MIG_PROFILES = {
    "1g.10gb": (19, 9984, 16, 1, range(7)),
    "2g.20gb": (14, 20096, 32, 2, (0, 2, 4)),
    "3g.40gb": (9, 40448, 60, 4, (0, 4)),
}
_AMD_PARTITIONS = {"spx": 1, "dpx": 2, "qpx": 4, "cpx": 8}
_H100 = "NVIDIA H100 80GB HBM3"


@dataclass(frozen=True)
class Device:
    driver: str
    name: str
    attributes: Mapping[str, str | int]
    capacity: Mapping[str, str] = field(default_factory=dict)
    card: int = 0  # the physical GPU that it is, or is part of
    memory_slices: Sequence[int] = ()  # what it takes of a card that is partitioned on demand
    taints: Sequence[Mapping[str, str]] = ()

    def tainted(self, key: str = "gpu.nvidia.com/xid", effect: str = "NoSchedule") -> "Device":
        return replace(self, taints=[*self.taints, {"key": key, "effect": effect}])


def gpu_uuid(node: str, card: int) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{node}/{card}')}"


def nvidia_gpus(count: int, product: str = _H100, memory: str = "81559Mi", first: int = 0) -> list[Device]:
    """With no `memory`, they have no capacity, as when the driver cannot read it."""
    capacity = {"memory": memory} if memory else {}
    return [
        Device(NVIDIA, f"gpu-{card}", _nvidia_attributes("gpu", card, product), capacity, card)
        for card in range(first, first + count)
    ]


def mig_devices(card: int, *profiles: str) -> list[Device]:
    """An H100 that an administrator has split up. List the largest profile first."""
    starts = itertools.accumulate((_MIG_PROFILES[profile][3] for profile in profiles), initial=0)
    return [_mig_device(card, profile, start) for profile, start in zip(profiles, starts, strict=False)]


def dynamic_mig(card: int) -> list[Device]:
    """An H100 and every MIG device that it could become. They overlap, which is alpha in 1.34."""
    parts = [
        replace(_mig_device(card, profile, start), memory_slices=range(start, start + size))
        for profile, (_, _, _, size, starts) in _MIG_PROFILES.items()
        for start in starts
    ]
    return [replace(nvidia_gpus(1, first=card)[0], memory_slices=range(8)), *parts]


def vfio_device(card: int) -> Device:
    """The same card again, to be passed through to a virtual machine."""
    attributes = {"type": "vfio", "productName": _H100, "vendorID": "0x10de", "deviceID": "0x2330"}
    return Device(NVIDIA, f"gpu-vfio-{card}", attributes | _pci(card), {"addressableMemory": "128Gi"}, card)


def nvlink_channels() -> list[Device]:
    return [Device(NVLINK, f"{kind}-0", {"type": kind, "id": 0}) for kind in ("channel", "daemon")]


def amd_gpus(
    count: int,
    product: str = "AMD_Instinct_MI300X_OAM",
    mebibytes: int = 196_592,
    first: int = 0,
    profile: str = "spx_nps1",
) -> list[Device]:
    """`count` cards, each whole or, with a profile such as `cpx_nps4`, as its partitions."""
    parts = _AMD_PARTITIONS[profile.partition("_")[0]]
    attributes: dict[str, str | int] = {
        "type": "amdgpu" if parts == 1 else "amdgpu-partition",
        "productName": product,
        "deviceID": "0x74a1",
        "driverVersion": "6.12.12",
        "partitionProfile": profile,
        "numaNode": 0,
    }
    capacity = {
        "memory": f"{mebibytes // parts}Mi",
        "computeUnits": str(304 // parts),
        "simdUnits": str(1216 // parts),
    }
    return [
        Device(AMD, f"gpu-{number}-{128 + number}", attributes | _pci(card), capacity, card)
        for card in range(first, first + count)
        for number in range(8 * card, 8 * card + parts)
    ]


def node_labels(devices: Sequence[Device]) -> dict[str, str]:
    return {key: value for device in devices for key, value in NODE_LABELS[device.driver].items()}


def device_classes(devices: Sequence[Device]) -> Objects:
    """All that the charts of these devices' drivers install."""
    return [each for driver in {device.driver for device in devices} for each in _classes_of(driver)]


def _classes_of(driver: str) -> Objects:
    def of_type(name: str, kind: str, **spec: str) -> Object:
        return _device_class(name, driver, f" && device.attributes['{driver}'].type == '{kind}'", **spec)

    if driver == AMD:
        return [_device_class(AMD, AMD)]
    if driver == NVLINK:
        return [
            of_type("compute-domain-default-channel.nvidia.com", "channel"),
            of_type("compute-domain-daemon.nvidia.com", "daemon"),
        ]
    return [
        of_type(NVIDIA, "gpu", extendedResourceName="nvidia.com/gpu"),
        of_type("mig.nvidia.com", "mig"),
        of_type("vfio.gpu.nvidia.com", "vfio"),
    ]


def resource_slices(node: Object, devices: Sequence[Device], generation: int = 1) -> Objects:
    """One pool for each driver, named after the node. A card with shared counters has a slice to itself."""
    name = node["metadata"]["name"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
    pools: dict[str, dict[int | None, list[Device]]] = {}
    for device in devices:
        card = device.card if device.memory_slices else None
        pools.setdefault(device.driver, {}).setdefault(card, []).append(device)
    return [
        {
            "apiVersion": API_VERSION,
            "kind": "ResourceSlice",
            "metadata": {"name": f"{name}-{driver}-{index}", "ownerReferences": [owner]},
            "spec": {
                "driver": driver,
                "nodeName": name,
                "pool": {"name": name, "generation": generation, "resourceSliceCount": len(pool)},
                "devices": [_device_entry(name, device) for device in members],
                **({} if card is None else {"sharedCounters": [_counters("name", card, range(8))]}),
            },
        }
        for driver, pool in pools.items()
        for index, (card, members) in enumerate(pool.items())
    ]


def _device_class(name: str, driver: str, also: str = "", **spec: str) -> Object:
    selectors = [{"cel": {"expression": f"device.driver == '{driver}'{also}"}}]
    return {
        "apiVersion": API_VERSION,
        "kind": "DeviceClass",
        "metadata": {"name": name},
        "spec": {"selectors": selectors, **spec},
    }


def _pci(card: int) -> dict[str, str | int]:
    return {
        "resource.kubernetes.io/pciBusID": f"0000:{0x19 + card:02x}:00.0",
        "resource.kubernetes.io/pcieRoot": "pci0000:00",
    }


def _nvidia_attributes(kind: str, card: int, product: str) -> dict[str, str | int]:
    return {
        "type": kind,
        "productName": product,
        "brand": "Nvidia",
        "architecture": "Hopper",
        "cudaComputeCapability": "9.0.0",
        "driverVersion": "580.95.5",
        "cudaDriverVersion": "13.0.0",
        **_pci(card),
    }


def _mig_device(card: int, profile: str, start: int) -> Device:
    profile_id, mebibytes, multiprocessors, _, _ = _MIG_PROFILES[profile]
    name = f"gpu-{card}-mig-{profile.replace('.', '')}-{profile_id}-{start}"
    capacity = {"memory": f"{mebibytes}Mi", "multiprocessors": str(multiprocessors)}
    return Device(NVIDIA, name, _nvidia_attributes("mig", card, _H100) | {"profile": profile}, capacity, card)


def _device_entry(node: str, device: Device) -> Object:
    attributes = {**device.attributes, **_uuids(node, device)}
    entry = {
        "name": device.name,
        "attributes": {key: {_attribute_type(key, value): value} for key, value in attributes.items()},
        "capacity": {key: {"value": value} for key, value in device.capacity.items()},
        "taints": list(device.taints),
        "consumesCounters": [_counters("counterSet", device.card, device.memory_slices)]
        if device.memory_slices
        else [],
    }
    return {key: value for key, value in entry.items() if value}


def _uuids(node: str, device: Device) -> dict[str, str]:
    if device.driver != NVIDIA:
        return {}
    card = gpu_uuid(node, device.card)
    if device.attributes["type"] != "mig":
        return {"uuid": card}
    if device.memory_slices:  # it does not exist yet
        return {"parentUUID": card}
    return {"parentUUID": card, "uuid": f"MIG-{uuid.uuid5(uuid.NAMESPACE_OID, f'{node}/{device.name}')}"}


def _attribute_type(key: str, value: str | int) -> str:
    if isinstance(value, int):
        return "int"
    return "version" if key.endswith(("Version", "Capability")) else "string"


def _counters(key: str, card: int, memory_slices: Sequence[int]) -> Object:
    counters = {f"memory-slice-{number}": {"value": "1"} for number in memory_slices}
    return {key: f"gpu-{card}-counter-set", "counters": counters}
