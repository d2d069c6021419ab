"""What a GPU node looks like to Kubernetes once its vendor's device plugin and labeller have run."""

from typing import NamedTuple

RESOURCES = {"CUDA": "nvidia.com/gpu", "ROCm": "amd.com/gpu"}

LABELS = {
    "CUDA": {
        "nvidia.com/gpu.present": "true",
        "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3",
        "nvidia.com/gpu.memory": "81559",
    },
    "ROCm": {
        "feature.node.kubernetes.io/amd-gpu": "true",
        "amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM",
        "amd.com/gpu.vram": "192G",
    },
}


class ExportedGpu(NamedTuple):
    """One set of an exporter's series."""

    vendor: str
    number: int
    in_use: bool
    labels: dict[str, str]  # beyond, or in place of, those that every GPU has
