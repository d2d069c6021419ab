"""The objects of Dynamic Resource Allocation as they are cached: only what concerns GPUs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

from trainwarden.api.base import Json, parse_quantity
from trainwarden.api.meta import Meta, MetadataOnly, interned
from trainwarden.api.names import Kind
from trainwarden.model.gpu_types import DRIVERS, Driver, Gpu, GpuType

_GROUP = "resource.k8s.io"
RESOURCE_SLICES = Kind(_GROUP, "v1", "resourceslices", "ResourceSlice", namespaced=False)
DEVICE_CLASSES = Kind(_GROUP, "v1", "deviceclasses", "DeviceClass", namespaced=False)
RESOURCE_CLAIMS = Kind(_GROUP, "v1", "resourceclaims", "ResourceClaim")
CLAIM_TEMPLATES = Kind(_GROUP, "v1", "resourceclaimtemplates", "ResourceClaimTemplate")
# As Kubernetes 1.37, 1.36 and 1.34 serve them. Before 1.37 an administrator has to switch the API on.
TAINT_RULES = tuple(
    Kind(_GROUP, version, "devicetaintrules", "DeviceTaintRule", namespaced=False)
    for version in ("v1", "v1beta2", "v1alpha3")
)

# A pod can ask for any class by this prefix and its name, as for an extended resource.
CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"

_shared_type = lru_cache(maxsize=256)(GpuType)


@dataclass(frozen=True, slots=True)
class ResourceSlice:
    meta: Meta
    node: str
    driver: Driver
    pool: str
    generation: int
    gpus: tuple[Gpu, ...]

    @classmethod
    def from_body(cls, body: Json) -> Self | None:
        spec = body["spec"]
        if not ((driver := DRIVERS.get(spec["driver"])) and spec.get("nodeName")):
            return None
        gpus = tuple(filter(None, (_gpu(driver, device) for device in spec.get("devices") or [])))
        pool = spec["pool"]
        return cls(_identity(body), spec["nodeName"], driver, pool["name"], pool.get("generation", 0), gpus)


def _gpu(driver: Driver, device: Json) -> Gpu | None:
    """None for a device of another type. A `vfio` device is a second entry for one of the GPUs."""

    def entry(part: str, name: str, field: str) -> str:
        entries = device.get(part) or {}
        return str((entries.get(name) or entries.get(f"{driver.name}/{name}") or {}).get(field, ""))

    def attribute(name: str) -> str:
        return entry("attributes", name, "string")

    profile = ""
    if attribute("type") == driver.sliced:
        modes = attribute("computePartition"), attribute("memoryPartition")
        profile = attribute(driver.profile_attribute) or "_".join(modes)
    elif attribute("type") != driver.whole:
        return None
    return Gpu(
        name=interned(device["name"]),
        type=_shared_type(driver, profile, attribute("productName")),
        memory=parse_quantity(entry("capacity", "memory", "value") or 0),
        card=attribute("parentUUID" if profile else "uuid"),
        tainted=any(map(_bars, device.get("taints") or [])),
        counter_set=next((interned(each["counterSet"]) for each in device.get("consumesCounters") or []), ""),
    )


def _bars(taint: Json) -> bool:
    return taint["effect"] in ("NoSchedule", "NoExecute")


@dataclass(frozen=True, slots=True)
class TaintRule:
    """A DeviceTaintRule that keeps pods off devices. An empty field matches all."""

    meta: Meta
    driver: str = ""
    pool: str = ""
    device: str = ""

    def matches(self, where: ResourceSlice, gpu: Gpu) -> bool:
        pairs = (self.driver, where.driver.name), (self.pool, where.pool), (self.device, gpu.name)
        return all(wanted in ("", actual) for wanted, actual in pairs)

    @classmethod
    def from_body(cls, body: Json) -> Self | None:
        """None also for one that selects by a class or by CEL, which only 1.34 allows."""
        selector, taint = body["spec"].get("deviceSelector"), body["spec"]["taint"]
        if selector is None or not _bars(taint) or selector.keys() - {"driver", "pool", "device"}:
            return None
        return cls(_identity(body), **selector)


@dataclass(frozen=True, slots=True)
class DeviceClass:
    meta: Meta
    selectors: tuple[str, ...] = ()
    extended_resource: str = ""  # the scheduler serves requests for it from this class

    @classmethod
    def from_body(cls, body: Json) -> Self:
        spec = body["spec"]
        return cls(_identity(body), _expressions(spec), spec.get("extendedResourceName") or "")


@dataclass(frozen=True, slots=True)
class ClaimTemplate(MetadataOnly):
    pass


class DeviceRequest(NamedTuple):
    device_class: str
    selectors: tuple[str, ...] = ()
    amount: int = 1


class AllocatedDevice(NamedTuple):
    driver: Driver
    name: str


_shared_request = lru_cache(maxsize=256)(DeviceRequest)
_shared_device = lru_cache(maxsize=1024)(AllocatedDevice)


@dataclass(frozen=True, slots=True)
class ResourceClaim:
    """Without what it has for admin access, as an exporter does: that keeps no one else off a device."""

    meta: Meta
    requests: tuple[DeviceRequest, ...] = ()  # none once it is allocated
    devices: tuple[AllocatedDevice, ...] = ()  # those of GPU drivers
    node: str = ""  # which has them
    is_one_pods: bool = True  # otherwise several pods share it, or none has it

    @classmethod
    def from_body(cls, body: Json) -> Self:
        meta, status = Meta.from_body(body), body.get("status") or {}
        if (allocation := status.get("allocation")) is None:
            return cls(_identity(body), tuple(_requests(body["spec"])))
        results = (allocation.get("devices") or {}).get("results") or []
        held = [each for each in results if each["driver"] in DRIVERS and not each.get("adminAccess")]
        users = [each["resource"] for each in status.get("reservedFor") or []]
        is_generated = meta.owner is not None and meta.owner.kind == "Pod"
        return cls(
            meta=_identity(body),
            devices=tuple(_shared_device(DRIVERS[each["driver"]], each["device"]) for each in held),
            # Both drivers name a node's pool after it.
            node=interned(_selected_node(allocation) or held[0]["pool"]) if held else "",
            is_one_pods=users == ["pods"] or (is_generated and not users),
        )


def _requests(spec: Json) -> Iterator[DeviceRequest]:
    """Of several alternatives, the first. A request for all of a node's devices needs at least one."""
    for request in (spec.get("devices") or {}).get("requests") or []:
        wanted = request.get("exactly") or next(iter(request.get("firstAvailable") or []), None)
        if wanted and not wanted.get("adminAccess"):
            yield _shared_request(wanted["deviceClassName"], _expressions(wanted), wanted.get("count") or 1)


def _selected_node(allocation: Json) -> str:
    terms = (allocation.get("nodeSelector") or {}).get("nodeSelectorTerms") or []
    fields = (field for term in terms for field in term.get("matchFields") or [])
    return next((field["values"][0] for field in fields if field["operator"] == "In"), "")


def _expressions(spec: Json) -> tuple[str, ...]:
    return tuple(each["cel"]["expression"] for each in spec.get("selectors") or [] if "cel" in each)


_NOTHING: dict[str, str] = {}


def _identity(body: Json) -> Meta:
    """There is a claim for every pod, and nothing else of its metadata is read."""
    return replace(Meta.from_body(body), labels=_NOTHING, annotations=_NOTHING, owner=None)
