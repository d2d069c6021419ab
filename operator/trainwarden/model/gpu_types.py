"""GPUs that a driver offers through Dynamic Resource Allocation (DRA), as resources that can be counted.

Each type is a resource of its own, such as `nvidia.com/gpu@NVIDIA L4`: the name that a device plugin would
give it, and the product. Nodes offer such resources and pods request them like any other. No resource of
Kubernetes has an `@` in its name. The names are stored in statuses and on nodes, so their form is fixed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from trainwarden.api.vendors import GPU_RESOURCES, Vendor, vendor_of


class Driver(NamedTuple):
    """A vendor's DRA driver. `whole` and `sliced` are values of its devices' attribute `type`."""

    name: str
    vendor: Vendor
    whole: str
    sliced: str
    whole_class: str
    sliced_class: str
    profile_attribute: str
    slice_prefix: str  # of the device plugin's resource, before the profile


_NVIDIA, _AMD = "gpu.nvidia.com", "gpu.amd.com"
DRIVERS = {
    _NVIDIA: Driver(
        _NVIDIA, Vendor.CUDA, "gpu", "mig", _NVIDIA, "mig.nvidia.com", "profile", "nvidia.com/mig-"
    ),
    _AMD: Driver(_AMD, Vendor.ROCM, "amdgpu", "amdgpu-partition", _AMD, _AMD, "partitionProfile", "amd.com/"),
}
_DRIVER_OF = {driver.vendor: driver for driver in DRIVERS.values()}


class GpuType(NamedTuple):
    driver: Driver
    profile: str = ""  # of a MIG slice or a partition
    product: str = ""  # empty if the driver does not say

    @property
    def resource(self) -> str:
        """The device plugin's name for it."""
        return self._stem.replace("+", ".")

    @property
    def name(self) -> str:
        return f"{self._stem}@{self.product}"

    @property
    def device_class(self) -> str:
        return self.driver.sliced_class if self.profile else self.driver.whole_class

    @property
    def _stem(self) -> str:
        return self.driver.slice_prefix + self.profile if self.profile else GPU_RESOURCES[self.driver.vendor]


@lru_cache(maxsize=1024)
def gpu_type(name: str) -> GpuType | None:
    """None for a resource that does not stand for DRA devices."""
    stem, at, product = name.partition("@")
    if not (at and (vendor := vendor_of(stem))):
        return None
    driver = _DRIVER_OF[vendor]
    if stem == GPU_RESOURCES[vendor]:
        return GpuType(driver, "", product)
    is_slice = stem.startswith(driver.slice_prefix) and "/gpu" not in stem
    return GpuType(driver, stem.removeprefix(driver.slice_prefix), product) if is_slice else None


def without_dra(resources: Mapping[str, float]) -> dict[str, float]:
    return {name: amount for name, amount in resources.items() if "@" not in name}


@dataclass(frozen=True, slots=True)
class Gpu:
    """One device of a ResourceSlice."""

    name: str
    type: GpuType
    memory: float = 0  # 0 if the driver does not say
    card: str = ""  # the UUID of the GPU, or of the one that it is a slice of
    tainted: bool = False
    counter_set: str = ""  # devices that name the same one are ways to divide one card


@dataclass(frozen=True, slots=True)
class GpuFilter:
    """The devices that a claim's request would take, as far as its selectors can be understood."""

    driver: Driver
    sliced: bool | None = None
    profile: str = ""
    product: str = ""
    min_memory: float = 0

    @property
    def resource(self) -> str:
        """The name under which a pod requests them until it has some."""
        return GpuType(self.driver, self.profile, self.product).name

    def accepts(self, offered: GpuType, memory: float | None) -> bool:
        return (
            offered.driver == self.driver
            and self.sliced in (None, bool(offered.profile))
            and self.profile in ("", offered.profile)
            and self.product in ("", offered.product)
            and (not memory or memory >= self.min_memory)
        )
