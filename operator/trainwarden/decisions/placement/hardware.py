"""Reads a GPU's model and memory from its DRA device, or from the node labels of the various platforms."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, product

from trainwarden.api.base import Json
from trainwarden.api.job_spec import Accelerator
from trainwarden.api.updating import updated
from trainwarden.api.vendors import GPU_RESOURCES, PRODUCT_LABELS, Vendor, vendor_of
from trainwarden.model.cluster import Node
from trainwarden.model.gpu_types import GpuType, gpu_type

_GKE = "cloud.google.com/gke-accelerator"
_KARPENTER_AWS = "karpenter.k8s.aws/instance-gpu-name"
_KARPENTER_AZURE = "karpenter.azure.com/sku-gpu-name"
_EKS = "k8s.amazonaws.com/accelerator"
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_MANUAL = "accelerator"

# The clouds' own labels come first, because an autoscaler knows those before a node exists.
_CLOUD_LABELS = (_GKE, _KARPENTER_AWS, _KARPENTER_AZURE, _EKS, _INSTANCE_TYPE)
MODEL_LABELS = {
    Vendor.CUDA: (*_CLOUD_LABELS, PRODUCT_LABELS[Vendor.CUDA], _MANUAL),
    Vendor.ROCM: (*_CLOUD_LABELS, PRODUCT_LABELS[Vendor.ROCM], "beta.amd.com/gpu.product-name", _MANUAL),
    Vendor.CPU: (),
}
_MEBIBYTE_LABELS = {
    Vendor.CUDA: ("nvidia.com/gpu.memory", "karpenter.k8s.aws/instance-gpu-memory"),
    Vendor.ROCM: ("karpenter.k8s.aws/instance-gpu-memory",),
}
_AMD_MEMORY_LABELS = ("amd.com/gpu.vram", "beta.amd.com/gpu.vram")
# All that `match` reads.
HARDWARE_LABELS = sorted({*chain(*MODEL_LABELS.values(), *_MEBIBYTE_LABELS.values(), _AMD_MEMORY_LABELS)})

_BRAND_WORDS = {"nvidia", "tesla", "amd", "instinct", "gpu", "true"}


@dataclass(frozen=True, slots=True)
class Match:
    """The labels, or the type of DRA devices, by which a node matches an entry of `accelerators`."""

    labels: tuple[tuple[str, str], ...] = ()
    model: str | None = None
    preference: int = 0  # the index in `models`
    devices: str | None = None


@lru_cache(maxsize=1024)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in _BRAND_WORDS)


def is_model(wanted: str, stated: str) -> bool:
    """Whole words only, so A10 does not match A100, nor L4 L40S. RTX4090 matches RTX-4090."""
    asked, words = _words(wanted), _words(stated)
    runs = {"".join(words[start:end]) for end in range(len(words) + 1) for start in range(end)}
    return bool(asked) and (all(word in runs for word in asked) or "".join(asked) in runs)


def model_labels(labels: Mapping[str, str], vendor: Vendor) -> dict[str, str]:
    """Each label that names a GPU model, with that model."""
    stated = {key: labels[key] for key in MODEL_LABELS[vendor] if _words(labels.get(key, ""))}
    if _INSTANCE_TYPE in stated:
        # AKS has no model label, but its newer sizes name the model: Standard_NC24ads_A100_v4.
        if size := re.fullmatch(r"(?i)standard_n\w+?_([a-z]+\d+[a-z]*)_v\d+", stated[_INSTANCE_TYPE]):
            stated[_INSTANCE_TYPE] = size[1]
        else:
            del stated[_INSTANCE_TYPE]
    return stated


def models_of(node: Node, gpus: Collection[str]) -> list[str]:
    """Of those resources of the node: as its DRA driver names them, or else as its labels do."""
    if products := {each.product for each in map(gpu_type, gpus) if each and each.product}:
        return sorted(products)
    vendor = next(filter(None, map(vendor_of, gpus)), Vendor.CPU)
    return list(model_labels(node.meta.labels, vendor).values())[:1]


def match(accelerator: Accelerator, labels: Mapping[str, str]) -> Match | str:
    """The match, or else the reason why there is none, worded to follow "2 nodes: "."""
    stated = model_labels(labels, accelerator.vendor)
    matching = [(0, key) for key in stated]
    if accelerator.models:
        if not stated:
            return "model not stated in any known label"
        # Such a node offers MIG slices as nvidia.com/gpu.
        sliced = "mig" in _words(stated.get(PRODUCT_LABELS[Vendor.CUDA], ""))
        matching = [
            (preference, key)
            for preference, wanted in enumerate(accelerator.models)
            for key, model in stated.items()
            if is_model(wanted, model) and (not sliced or "mig" in _words(wanted))
        ]
        if not matching:
            return "MIG slices only" if sliced else f"model is {next(iter(stated.values()))}"
    keys = [key for _, key in matching[:1]]
    if least := accelerator.least_memory:
        memory, key = _memory(accelerator, labels, stated)
        if memory is None:
            return "GPU memory not stated in any known label"
        if memory < least:
            return _too_small(memory)
        keys += [key] if key and key not in keys else []
    preference, model = (matching[0][0], stated[matching[0][1]]) if matching else (0, None)
    return Match(tuple((key, labels[key]) for key in keys), model, preference)


def could_be(accelerator: Accelerator, gpus: GpuType) -> bool:
    """Whether a device plugin could offer such devices under the resource that is asked for."""
    if gpus.resource == accelerator.resource:
        return True
    as_whole_gpus = accelerator.resource == GPU_RESOURCES[Vendor.CUDA] and gpus.driver.vendor is Vendor.CUDA
    return as_whole_gpus and any("mig" in _words(model) for model in accelerator.models)


def match_devices(accelerator: Accelerator, gpus: GpuType, node: Node) -> Match | str:
    """As `match`, for the node's devices of a type that `could_be` accepts."""
    if not gpus.product:
        found = match(updated(accelerator, min_memory=None), node.meta.labels)
    else:
        model = f"{gpus.product} MIG {gpus.profile}" if "/mig-" in gpus.resource else gpus.product
        preferences = (
            preference
            for preference, wanted in enumerate(accelerator.models or [""])
            if (not wanted or is_model(wanted, model))
            and (gpus.resource == accelerator.resource or "mig" in _words(wanted))
        )
        first = next(preferences, None)
        found = f"model is {model}" if first is None else Match((), model, first)
    if isinstance(found, Match) and (least := accelerator.least_memory):
        if not (memory := node.gpu_memory.get(gpus.name)):
            return "GPU memory not stated by the DRA driver"
        if memory < least:
            return _too_small(memory)
    return replace(found, devices=gpus.name) if isinstance(found, Match) else found


def _too_small(memory: float) -> str:
    return f"only {memory / 2**30:.0f}Gi of GPU memory"


def _memory(
    accelerator: Accelerator, labels: Mapping[str, str], stated: Mapping[str, str]
) -> tuple[float | None, str | None]:
    """The bytes of each GPU, and the label that gives them."""
    resource = accelerator.resource or ""
    if "/gpu" not in resource:
        # A slice or partition: the node's labels describe the whole card.
        return _gigabytes_in(resource), None
    for key in _MEBIBYTE_LABELS[accelerator.vendor]:
        if labels.get(key, "").isdecimal():
            return int(labels[key]) * 2**20, key
    for key in _AMD_MEMORY_LABELS if accelerator.vendor is Vendor.ROCM else ():
        if vram := re.fullmatch(r"(?i)(\d+)g", labels.get(key, "")):
            return int(vram[1]) * 2**30, key
    for key in reversed(list(stated)):
        if memory := _gigabytes_in(stated[key]):
            return memory, key
    return None, None


def _gigabytes_in(name: str) -> float | None:
    """The last size in a name such as A100-SXM4-40GB-MIG-1g.5gb."""
    sizes = re.findall(r"(?i)(?<![a-z0-9])(\d+)gb", name)
    return int(sizes[-1]) * 2**30 if sizes else None


def terms_for_unseen_nodes(accelerator: Accelerator, workers: int) -> list[Json]:
    """Node affinity for a model that no node has yet, by the labels that clouds would give it."""
    models = accelerator.models if workers == 1 else accelerator.models[:1]
    spellings: dict[str, list[str]] = {}
    for model in ("-".join(_words(model))[:40].rstrip("-") or "unknown" for model in models):
        brand = "nvidia" if accelerator.vendor is Vendor.CUDA else "amd"
        names = [f"{brand}-{model}{size}" for size in ("", "-80gb", "-141gb")] + [f"{brand}-tesla-{model}"]
        for key, values in {
            **dict.fromkeys((_GKE, _EKS, _MANUAL), names),
            _KARPENTER_AWS: [model],
            _KARPENTER_AZURE: [model.upper()],
        }.items():
            spellings.setdefault(key, []).extend(values)
    by_model = [[{"key": key, "operator": "In", "values": values}] for key, values in spellings.items()]
    if not accelerator.least_memory:
        return [{"matchExpressions": term} for term in by_model]
    least = str(int(accelerator.least_memory / 2**20))
    by_memory = [
        [{"key": key, "operator": "Gt", "values": [least]}] for key in _MEBIBYTE_LABELS[accelerator.vendor]
    ]
    terms = [model + memory for model, memory in product(by_model or [[]], by_memory)]
    if sized := [
        name for name in spellings.get(_GKE, []) if isinstance(match(accelerator, {_GKE: name}), Match)
    ]:
        terms.append([{"key": _GKE, "operator": "In", "values": sized}])
    return [{"matchExpressions": term} for term in terms]
