"""Adds to a node the GPUs of its ResourceSlices, and to a pod those of its claims.

After that, a node offers GPUs and a pod requests them in the same way under DRA as under a device plugin.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from trainwarden.api.vendors import vendor_of
from trainwarden.model.cluster import Node, Pod, Resources, gpus_in
from trainwarden.model.device_selectors import gpu_filter
from trainwarden.model.dra import (
    CLASS_RESOURCE_PREFIX,
    AllocatedDevice,
    DeviceClass,
    ResourceClaim,
    ResourceSlice,
    TaintRule,
)
from trainwarden.model.gpu_types import Gpu, GpuFilter, GpuType, without_dra


def node_with_slices(
    node: Node, slices: Sequence[ResourceSlice], claims: Iterable[ResourceClaim], rules: Sequence[TaintRule]
) -> Node:
    """`slices` and `claims` are the node's own. It replaces what an earlier call has added."""
    if not (slices or node.devices or node.has_both_mechanisms):
        return node
    allocatable = without_dra(node.allocatable)
    with_plugin = set(map(vendor_of, gpus_in(allocatable)))
    slices = [_with_taints(each, rules) for each in slices] if rules else slices
    listed = _existing(slices, claims)
    devices = tuple(gpu for gpu in listed if gpu.type.driver.vendor not in with_plugin)
    memory: dict[str, float] = {}
    for gpu in devices:
        name = gpu.type.name
        allocatable.pop(gpu.type.resource, None)  # a device plugin that has left stays listed, with 0
        allocatable[name] = allocatable.get(name, 0) + (not gpu.tainted)
        if gpu.memory:
            memory[name] = min(gpu.memory, memory.get(name, gpu.memory))
    both = len(devices) < len(listed)
    return replace(
        node, allocatable=allocatable, devices=devices, gpu_memory=memory, has_both_mechanisms=both
    )


def _with_taints(listed: ResourceSlice, rules: Sequence[TaintRule]) -> ResourceSlice:
    gpus = (replace(g, tainted=True) if any(r.matches(listed, g) for r in rules) else g for g in listed.gpus)
    return replace(listed, gpus=tuple(gpus))


def _existing(slices: Sequence[ResourceSlice], claims: Iterable[ResourceClaim]) -> list[Gpu]:
    """A driver that divides cards on demand lists every slice that it could make."""
    newest: dict[object, int] = {}
    for each in slices:
        newest[each.driver, each.pool] = max(each.generation, newest.get((each.driver, each.pool), 0))
    gpus = [gpu for each in slices if each.generation == newest[each.driver, each.pool] for gpu in each.gpus]
    if any(gpu.counter_set for gpu in gpus):
        allocated = {device for claim in claims for device in claim.devices}
        gpus = [g for g in gpus if not (g.type.profile and g.counter_set) or _device_of(g) in allocated]
    divided = {gpu.card or gpu.counter_set for gpu in gpus if gpu.type.profile} - {""}
    return [gpu for gpu in gpus if gpu.type.profile or (gpu.card or gpu.counter_set) not in divided]


def _device_of(gpu: Gpu) -> AllocatedDevice:
    return AllocatedDevice(gpu.type.driver, gpu.name)


def claims_by_node(claims: Iterable[ResourceClaim]) -> dict[str, list[ResourceClaim]]:
    grouped: dict[str, list[ResourceClaim]] = {}
    for claim in claims:
        if claim.node:
            grouped.setdefault(claim.node, []).append(claim)
    return grouped


def claimed_gpus(claim: ResourceClaim, node: Node | None) -> list[Gpu]:
    """A device that its node does not list, as while the driver restarts, is still a GPU that is held."""
    listed = {_device_of(gpu): gpu for gpu in node.devices} if node else {}
    return [listed.get(each) or Gpu(each.name, GpuType(each.driver)) for each in claim.devices]


def usable_count(gpus: Iterable[Gpu]) -> Resources:
    """What they take of their node's resources, which do not include tainted devices."""
    return dict(Counter(gpu.type.name for gpu in gpus if not gpu.tainted))


def held_apart(claims: Iterable[ResourceClaim], node: Node | None) -> Resources:
    """What claims hold that no pod's requests include, because several pods share them or none has them."""
    return usable_count(gpu for claim in claims if not claim.is_one_pods for gpu in claimed_gpus(claim, node))


def pod_with_claims(
    pod: Pod,
    claims: Sequence[ResourceClaim | None],
    nodes: Mapping[str, Node | None],
    classes: Collection[DeviceClass],
) -> Pod:
    """`claims` go with `pod.device_claims`, and are None where not known. `nodes` are those of the claims."""
    stated, known = pod.stated_demand, [claim for claim in claims if claim]
    requests, filters = dict(stated.requests), dict[str, GpuFilter]()
    by_class = {each.meta.name: each for each in classes}
    # A bound pod's claims exist and are allocated, whatever we have seen. Another's may just be missing.
    is_behind = bool(pod.node) and not all(claim and not claim.requests for claim in claims)
    is_unknown = is_behind or (len(known) < len(claims) and not classes)
    devices: list[Gpu] = []

    def add(name: str, amount: float) -> None:
        requests[name] = requests.get(name, 0) + amount

    for claim in known:
        devices += (gpus := claimed_gpus(claim, nodes.get(claim.node)))
        for name, amount in usable_count(gpus if claim.is_one_pods and pod.node else ()).items():
            add(name, amount)
        for request in claim.requests:
            device_class = by_class.get(request.device_class)
            if device_class and (wanted := gpu_filter(device_class.selectors, request.selectors)):
                add(wanted.resource, request.amount)
                filters[wanted.resource] = wanted
    # The scheduler can serve a plain request from a class, by a claim of its own making.
    for device_class in classes if not pod.node or devices else ():
        for name in (device_class.extended_resource, CLASS_RESOURCE_PREFIX + device_class.meta.name):
            if name in stated.requests and (wanted := gpu_filter(device_class.selectors, ())):
                if devices and pod.has_extended_claim:
                    requests.pop(name, None)
                elif vendor_of(name):
                    filters[name] = wanted
                elif name in requests:
                    add(wanted.resource, requests.pop(name))
                    filters[wanted.resource] = wanted
    demand = replace(stated, requests=requests, gpu_filters=tuple(filters.items()))
    is_changed = demand != stated
    return replace(
        pod,
        demand=demand if is_changed else stated,
        demand_without_claims=stated if is_changed else None,
        devices=tuple(devices),
        has_unknown_claims=is_unknown,
    )
