"""GPU vendors, and the resource names and node labels of each."""

from enum import StrEnum
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from trainwarden.api.base import rules


class Vendor(StrEnum):
    ROCM = "ROCm"
    CUDA = "CUDA"
    CPU = "CPU"


_SPELLINGS = {
    "rocm": Vendor.ROCM,
    "amd": Vendor.ROCM,
    "cuda": Vendor.CUDA,
    "nvidia": Vendor.CUDA,
    "cpu": Vendor.CPU,
}


def parse_vendor(name: object) -> object:
    """Anything else is returned as it is, for the caller to refuse."""
    return _SPELLINGS.get(str(name).lower(), name)


VendorName = Annotated[
    Vendor,
    BeforeValidator(parse_vendor),
    WithJsonSchema(
        {
            "type": "string",
            "maxLength": 16,
            **rules(
                (f"self.lowerAscii() in {list(_SPELLINGS)}", "must be ROCm (or AMD), CUDA (or NVIDIA) or CPU")
            ),
        }
    ),
]

GPU_RESOURCES = {Vendor.CUDA: "nvidia.com/gpu", Vendor.ROCM: "amd.com/gpu"}
PRODUCT_LABELS = {Vendor.CUDA: "nvidia.com/gpu.product", Vendor.ROCM: "amd.com/gpu.product-name"}

_RESOURCE_PREFIXES = {
    Vendor.CUDA: ("nvidia.com/gpu", "nvidia.com/mig-"),
    Vendor.ROCM: ("amd.com/gpu", *(f"amd.com/{mode}px" for mode in "sdtqc")),
}


def vendor_of(resource: str) -> Vendor | None:
    """The vendor of an extended resource that is a GPU, a slice or a partition; None for any other."""
    # GPU-sharing schedulers add these, which are not counts of devices.
    if resource.startswith(("nvidia.com/gpumem", "nvidia.com/gpucores")):
        return None
    return next((vendor for vendor, names in _RESOURCE_PREFIXES.items() if resource.startswith(names)), None)
