"""Builders of the specs, nodes, pods and snapshots that a monitor's decisions read."""

import itertools

from trainwarden.api.meta import Meta, Owner
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.decisions.pool.snapshot import PoolSnapshot
from trainwarden.model.cluster import Demand, Node, Pod

NVIDIA, AMD = "nvidia.com/gpu", "amd.com/gpu"
_IDS = itertools.count()


def spec_of(**fields):
    return GPUMonitorSpec.model_validate({"prometheus": {"url": "http://127.0.0.1:1"}, **fields})


def node_of(name, gpus=None, labels=None, annotations=None, **fields):
    labels = {"pool": "gpus", "kubernetes.io/hostname": name, **(labels or {})}
    allocatable = {"cpu": 64, "pods": 110, **({NVIDIA: 2} if gpus is None else gpus)}
    return Node(Meta(name, uid=name, labels=labels, annotations=annotations or {}), allocatable, **fields)


def pod_of(name, node="", requests=None, owner=None, labels=None, annotations=None, **fields):
    api_version = {"Job": "batch/v1", "RayCluster": "ray.io/v1"}.get(owner, "apps/v1")
    meta = Meta(
        name,
        "team",
        uid=name,
        labels=labels or {},
        annotations=annotations or {},
        owner=owner and Owner(api_version, owner, name, "owner"),
    )
    fields = {"phase": "Running"} | fields if node else {"unschedulable": "Insufficient GPUs"} | fields
    return Pod(meta, fields.pop("demand", None) or Demand(requests or {}), node, **fields)


def snapshot_of(spec, nodes, observation, now, pods=(), **fields):
    fields = {"watched_since": 0, "pod_changes": {}, **fields}
    return PoolSnapshot(
        "gpus", spec, now, nodes, pods, observation, new_id=lambda: f"request-{next(_IDS)}", **fields
    )
