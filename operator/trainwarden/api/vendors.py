"""GPU vendors, and the resource names and taints that go with each."""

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

VendorName = Annotated[
    Vendor,
    BeforeValidator(lambda name: _SPELLINGS.get(str(name).lower(), name)),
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
    """Whose GPU, GPU slice or partition an extended resource is; None for anything else."""
    for vendor, prefixes in _RESOURCE_PREFIXES.items():
        # Sharing schedulers add nvidia.com/gpumem and gpucores, which count no devices.
        if resource.startswith(prefixes) and not resource.startswith(
            ("nvidia.com/gpumem", "nvidia.com/gpucores")
        ):
            return vendor
    return None
