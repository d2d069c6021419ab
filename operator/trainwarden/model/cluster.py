"""Nodes and pods as they are cached: only what decisions read, since there are thousands."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import MappingProxyType
from typing import Self

from trainwarden.api.base import Json, parse_quantity
from trainwarden.api.meta import MIRROR_ANNOTATION, Meta, interned, optional_time
from trainwarden.api.names import JOB_LABEL, POWER_ANNOTATION
from trainwarden.api.vendors import vendor_of
from trainwarden.model.gpu_types import Gpu, GpuFilter

Resources = Mapping[str, float]

_NO_MEMORY: Resources = MappingProxyType({})

HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def find_condition(body: Json, kind: str) -> Json:
    conditions = body.get("status", {}).get("conditions") or []
    return next((condition for condition in conditions if condition["type"] == kind), {})


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str
    effect: str


@dataclass(frozen=True, slots=True)
class Node:
    meta: Meta
    allocatable: Resources = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    ready: bool = True
    ready_changed: float = 0
    problems: tuple[str, ...] = ()  # conditions other than Ready that are True
    provider_id: str = ""
    system_uuid: str = ""  # from the firmware
    addresses: tuple[str, ...] = ()
    scheduled_event: str = ""  # on AKS: what the platform is about to do to the machine
    hami_gpus: int = 0  # the physical GPUs that HAMi shares out, advertising each several times
    devices: tuple[Gpu, ...] = ()  # those of its ResourceSlices, which `allocatable` includes
    gpu_memory: Resources = field(default_factory=lambda: _NO_MEMORY)  # of one such GPU, by resource
    has_both_mechanisms: bool = False  # a DRA driver offers the device plugin's cards a second time

    @property
    def name(self) -> str:
        return self.meta.name

    @property
    def gpus(self) -> Resources:
        return gpus_in(self.allocatable)

    @property
    def installed_gpus(self) -> Resources:
        """With those that are tainted, and so not offered."""
        return {**self.gpus, **_by_type(self.devices)}

    @property
    def is_scaled_down(self) -> bool:
        """Cordoned or turned off by a GPUMonitor, which brings it back on demand."""
        return POWER_ANNOTATION in self.meta.annotations

    @classmethod
    def from_body(cls, body: Json) -> Self:
        spec, status = body.get("spec", {}), body.get("status", {})
        ready = find_condition(body, "Ready")
        true = [each for each in status.get("conditions") or [] if each["status"] == "True"]
        return cls(
            meta=Meta.from_body(body),
            allocatable={name: parse_quantity(n) for name, n in status.get("allocatable", {}).items()},
            taints=tuple(Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints") or []),
            unschedulable=spec.get("unschedulable", False),
            ready=ready.get("status") == "True",
            ready_changed=optional_time(ready.get("lastTransitionTime")) or 0,
            problems=tuple(each["type"] for each in true if each["type"] != "Ready"),
            scheduled_event=" ".join(
                f"{each['type']} {each.get('reason', '')} {each.get('message', '')[:200]}"
                for each in true
                if each["type"].endswith("Scheduled")
            ),
            provider_id=spec.get("providerID", ""),
            hami_gpus=_hami_gpus(body),
            system_uuid=status.get("nodeInfo", {}).get("systemUUID", ""),
            addresses=tuple(address["address"] for address in status.get("addresses") or []),
        )


def _hami_gpus(node: Json) -> int:
    """Its register is JSON or a list with colons, by version. Either names each GPU's UUID."""
    register = (node["metadata"].get("annotations") or {}).get("hami.io/node-nvidia-register", "")
    return len(set(re.findall(r"GPU-[0-9a-f][-0-9a-f]*", register)))


@dataclass(frozen=True, slots=True)
class Demand:
    """What a pod asks of a node."""

    requests: Resources = field(default_factory=dict)
    node_selector: Mapping[str, str] = field(default_factory=dict)
    node_terms: tuple[Json, ...] = ()  # required node affinity: one of them must match
    tolerations: tuple[Json, ...] = ()
    gpu_filters: tuple[tuple[str, GpuFilter], ...] = ()  # the DRA devices that could serve a request

    @property
    def gpus(self) -> Resources:
        return gpus_in(self.requests)

    @staticmethod
    def from_pod_spec(spec: Json) -> "Demand":
        affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
        required = affinity.get(REQUIRED) or {}
        terms, tolerations = required.get("nodeSelectorTerms") or [], spec.get("tolerations") or []
        return interned_demand(
            json.dumps([pod_requests(spec), spec.get("nodeSelector") or {}, terms, tolerations])
        )


@lru_cache(maxsize=256)
def interned_demand(fields: str) -> Demand:
    """The pods of one job ask for the same, which is half of a cached pod's size."""
    requests, selector, terms, tolerations = json.loads(fields)
    return Demand(requests, selector, tuple(terms), tuple(tolerations))


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    running: bool = False
    exit_code: int | None = None
    reason: str = ""  # why it waits, or why it ended
    message: str = ""
    finished: float | None = None

    @classmethod
    def from_status(cls, status: Json) -> Self:
        state = status.get("state", {})
        detail = state.get("terminated") or state.get("waiting") or {}
        return cls(
            name=interned(status["name"]),
            running="running" in state,
            exit_code=detail.get("exitCode"),
            reason=detail.get("reason", ""),
            message=detail.get("message", "")[-4096:],
            finished=optional_time(detail.get("finishedAt")),
        )


@dataclass(frozen=True, slots=True)
class Pod:
    meta: Meta
    demand: Demand = field(default_factory=Demand)
    node: str = ""
    phase: str = "Pending"
    ip: str = ""
    device_claims: tuple[str, ...] = ()  # its ResourceClaims; "" for one that is not made yet
    has_extended_claim: bool = False  # the scheduler made one of them, for an extended resource
    has_unknown_claims: bool = False  # they are for GPUs, for all we know
    devices: tuple[Gpu, ...] = ()  # the GPUs that its claims hold
    demand_without_claims: Demand | None = None  # if its claims have added to `demand`
    has_unhealthy_device: bool = False  # one that it has claimed, as the kubelet reports
    priority: int = 0
    gates: tuple[str, ...] = ()  # they hold it back from the scheduler, as for a queue
    halted: bool = False  # given a deadline that has passed, so the kubelet stops it but keeps it
    unschedulable: str = ""  # the scheduler's explanation
    disruption: str = ""  # why the cluster, not the program, is ending it
    containers: tuple[Container, ...] = ()
    initializing: str = ""  # the init container that it waits for
    host_network: bool = False
    started: float | None = None
    claims: tuple[str, ...] = ()
    host_paths: tuple[tuple[str, str], ...] = ()  # the name and path of each hostPath that it may write to
    anti_affinity: tuple[Json, ...] = ()  # the required terms

    @property
    def has_run(self) -> bool:
        ran = (container.running or container.exit_code is not None for container in self.containers)
        return self.phase != "Pending" or any(ran)

    @property
    def belongs_to_node(self) -> bool:
        """It is on the node for the node's sake, and is needed nowhere else."""
        meta = self.meta
        # Longhorn's own pods matter only if they serve replicas, and those are counted apart.
        longhorn = meta.labels.get("longhorn.io/component") == "instance-manager"
        return (
            MIRROR_ANNOTATION in meta.annotations
            or longhorn
            or bool(meta.owner and meta.owner.kind == "DaemonSet")
        )

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def training_job(self) -> str:
        """The label of the job that it works for, or nothing. A pod that no Job made has only copied it."""
        owner = self.meta.owner
        return self.meta.labels.get(JOB_LABEL, "") if owner and owner.kind == "Job" else ""

    @property
    def wants_gpus(self) -> bool:
        """Holds GPUs, or waits for them."""
        return not self.finished and bool(self.has_unknown_claims or self.devices or self.demand.gpus)

    @property
    def gpus(self) -> Resources:
        """Unlike its demand, with the devices that it shares with other pods and those that are tainted."""
        return {**self.demand.gpus, **_by_type(self.devices)} if self.devices else self.demand.gpus

    @property
    def stated_demand(self) -> Demand:
        """What its own spec asks for."""
        return self.demand_without_claims or self.demand

    @classmethod
    def from_body(cls, body: Json) -> Self:
        spec, status = body["spec"], body.get("status", {})
        scheduled = find_condition(body, "PodScheduled")
        containers = (status.get("initContainerStatuses") or []) + (status.get("containerStatuses") or [])
        return cls(
            meta=Meta.from_body(body),
            demand=Demand.from_pod_spec(spec),
            node=interned(spec.get("nodeName", "")),
            phase=interned(status.get("phase", "Pending")),
            ip=status.get("podIP", ""),
            device_claims=(claims := tuple(_device_claims(spec, status))),
            has_extended_claim="extendedResourceClaimStatus" in status,
            has_unknown_claims=bool(claims),
            has_unhealthy_device=bool(claims) and any(map(_reports_unhealthy_claim, containers)),
            priority=spec.get("priority", 0),
            gates=tuple(interned(gate["name"]) for gate in spec.get("schedulingGates") or []),
            halted=spec.get("activeDeadlineSeconds") == 1,
            unschedulable=scheduled.get("message", "") if scheduled.get("reason") == "Unschedulable" else "",
            disruption=_disruption(body),
            containers=tuple(map(Container.from_status, containers)),
            initializing=_initializing(body),
            host_network=spec.get("hostNetwork", False),
            started=optional_time(status.get("startTime")),
            claims=tuple(
                interned(volume["persistentVolumeClaim"]["claimName"])
                for volume in spec.get("volumes") or []
                if "persistentVolumeClaim" in volume
            ),
            host_paths=tuple(_writable_host_paths(spec)),
            anti_affinity=anti_affinity_terms(spec),
        )


def _device_claims(spec: Json, status: Json) -> Iterator[str]:
    made = {each["name"]: each.get("resourceClaimName") for each in status.get("resourceClaimStatuses") or []}
    for entry in spec.get("resourceClaims") or []:
        # A status without a name says that no claim was needed.
        if (name := entry.get("resourceClaimName") or made.get(entry["name"], "")) is not None:
            yield name
    if extended := status.get("extendedResourceClaimStatus"):
        yield extended["resourceClaimName"]


def _reports_unhealthy_claim(container: Json) -> bool:
    return any(
        claim["name"].startswith("claim:") and device.get("health") == "Unhealthy"
        for claim in container.get("allocatedResourcesStatus") or []
        for device in claim.get("resources") or []
    )


def _by_type(devices: tuple[Gpu, ...]) -> Resources:
    return Counter(gpu.type.name for gpu in devices)


def anti_affinity_terms(spec: Json) -> tuple[Json, ...]:
    return tuple(((spec.get("affinity") or {}).get("podAntiAffinity") or {}).get(REQUIRED) or ())


def containers_of(spec: Json) -> list[Json]:
    return [*(spec.get("initContainers") or []), *spec["containers"]]


def _writable_host_paths(spec: Json) -> Iterator[tuple[str, str]]:
    for volume in spec.get("volumes") or []:
        if (source := volume.get("hostPath")) and source.get("type") not in ("Socket", "CharDevice"):
            mounts = (mount for each in containers_of(spec) for mount in each.get("volumeMounts") or [])
            its = [mount for mount in mounts if mount["name"] == volume["name"]] or [{}]
            parts = (
                each.get("subPath") or each.get("subPathExpr") for each in its if not each.get("readOnly")
            )
            for part in dict.fromkeys(parts):
                path = f"{source['path']}/{part}" if part else interned(source["path"])
                yield interned(volume["name"]), path


def _initializing(pod: Json) -> str:
    """A sidecar holds the pod up only until its start-up probe has passed."""
    if find_condition(pod, "Initialized").get("status") != "False":
        return ""
    sidecars = {each["name"] for each in pod["spec"].get("initContainers") or [] if each.get("restartPolicy")}
    running = [
        each["name"]
        for each in pod["status"].get("initContainerStatuses") or []
        if "running" in each.get("state", {}) and not (each["name"] in sidecars and each.get("started"))
    ]
    return running[-1] if running else ""


def _disruption(pod: Json) -> str:
    target = find_condition(pod, "DisruptionTarget")
    # A pod-level reason is the kubelet's: eviction, shutdown, or refusal to admit the pod.
    source = target if target.get("status") == "True" else pod.get("status", {})
    return f"{source['reason']}: {source.get('message', '')}".rstrip(": ") if source.get("reason") else ""


def gpus_in(resources: Resources) -> Resources:
    return {name: count for name, count in resources.items() if count and vendor_of(name)}


def pod_requests(spec: Json) -> Resources:
    """What the scheduler reserves: containers and sidecars together, or the largest init step."""
    total: dict[str, float] = {}
    peak: dict[str, float] = {}
    steps = [(c, c.get("restartPolicy") == "Always") for c in spec.get("initContainers") or []]
    for container, stays in steps + [(c, True) for c in spec.get("containers") or []]:
        resources = container.get("resources") or {}
        for name, quantity in ((resources.get("limits") or {}) | (resources.get("requests") or {})).items():
            needed = total.get(name, 0) + parse_quantity(quantity)
            peak[name] = max(peak.get(name, 0), needed)
            if stays:
                total[name] = needed
    whole = spec.get("resources") or {}  # the pod's own take the place of its containers'
    peak |= {name: parse_quantity(quantity) for name, quantity in (whole.get("requests") or {}).items()}
    for name, quantity in (spec.get("overhead") or {}).items():
        peak[name] = peak.get(name, 0) + parse_quantity(quantity)
    return peak
