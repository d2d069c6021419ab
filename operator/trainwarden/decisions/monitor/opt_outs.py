"""The annotations by which a node or a pod asks to be left alone, or allows its eviction."""

import math
from collections.abc import Mapping

from trainwarden.api.names import KEEP_ANNOTATION
from trainwarden.model.cluster import Node, Pod
from trainwarden.protocol.durations import parse_duration

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"

_SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_GO_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}


def is_kept(annotations: Mapping[str, str]) -> bool:
    return bool(_matching_annotation(annotations, KEEP_ANNOTATION, "true"))


def node_opt_out(node: Node) -> str:
    """The annotation, as it would be written in YAML; or nothing."""
    keys = (KEEP_ANNOTATION, _SCALE_DOWN_DISABLED, _DO_NOT_DISRUPT)
    return next(filter(None, (_matching_annotation(node.meta.annotations, key, "true") for key in keys)), "")


def pod_opt_out(pod: Pod, now: float) -> str:
    annotations = pod.meta.annotations
    for key, value in ((KEEP_ANNOTATION, "true"), (SAFE_TO_EVICT, "false")):
        if opt_out := _matching_annotation(annotations, key, value):
            return opt_out
    value = annotations.get(_DO_NOT_DISRUPT, "false").strip().lower()
    if value == "false" or now >= (pod.started or now) + _protected_seconds(value):
        return ""
    return f'{_DO_NOT_DISRUPT}: "{value[:24]}"'


def _protected_seconds(value: str) -> float:
    """From the pod's start. Whoever mistyped a duration still meant to protect the pod."""
    try:
        return parse_duration(value, _GO_UNITS)
    except ValueError:
        return math.inf


def is_safe_to_evict(pod: Pod) -> bool:
    return pod.meta.annotations.get(SAFE_TO_EVICT) == "true"


def is_disposable(pod: Pod, volume: str) -> bool:
    """That a pod may be evicted does not say that its data may be deleted."""
    listed = pod.meta.annotations.get(f"{SAFE_TO_EVICT}-local-volumes", "").split(",")
    return volume in map(str.strip, listed)


def _matching_annotation(annotations: Mapping[str, str], key: str, value: str) -> str:
    return f'{key}: "{value}"' if annotations.get(key, "").strip().lower() == value else ""
