"""The operator's memory with DRA nodes, beside the same nodes with a device plugin."""

from collections.abc import Callable

from bench import load_rig
from bench.figures import megabytes, peak_megabytes, verdict
from bench.load_rig import FEATURE_LABELS
from bench.scale_rig import Operator, Rig
from dev.cluster.api import Api, Object, condition
from dev.fakes import dra_devices
from dev.host.processes import in_parallel

_NODES, _GPUS = 1000, 8
_TARGET_MEGABYTES = 40
_DEVICES = dra_devices.nvidia_gpus(_GPUS)

Memory = tuple[float, float]  # resident once quiet, and at the peak


def _add_dra_nodes(rig: Rig) -> None:
    def add(number: int) -> None:
        labels = FEATURE_LABELS | dra_devices.node_labels(_DEVICES)
        node = rig.plane.add_node(f"node-{number}", None, labels=labels)
        rig.plane.api.apply(*dra_devices.resource_slices(node, _DEVICES))

    for device_class in dra_devices.device_classes(_DEVICES):
        rig.plane.api.apply(device_class)
    in_parallel(add, range(_NODES))


def _claim_gpu(api: Api, name: str, node: str, gpu: int) -> None:
    """What the controller manager and the scheduler leave for a pod with a claim template."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "other", "uid": "other", "controller": True}
    container = {"name": "main", "image": "example.com/a:1", "resources": {"claims": [{"name": "gpu"}]}}
    sources = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    spec = {"nodeName": node, "containers": [container], "resourceClaims": sources}
    metadata = {"name": name, "ownerReferences": [owner]}
    uid = api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})["metadata"][
        "uid"
    ]
    metadata["ownerReferences"] = [owner | {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}]
    request = {"name": "gpu", "exactly": {"deviceClassName": dra_devices.NVIDIA}}
    kind = {"apiVersion": dra_devices.API_VERSION, "kind": "ResourceClaim"}
    api.create({**kind, "metadata": metadata, "spec": {"devices": {"requests": [request]}}})
    result = {"request": "gpu", "driver": dra_devices.NVIDIA, "pool": node, "device": _DEVICES[gpu].name}
    there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    status: Object = {
        "allocation": {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [there]}},
        "reservedFor": [{"resource": "pods", "name": name, "uid": uid}],
    }
    api.patch("ResourceClaim", name, {"status": status}, "status")
    made = [{"name": "gpu", "resourceClaimName": name}]
    api.patch("Pod", name, {"status": {"resourceClaimStatuses": made}}, "status")


def _memory(operator: Operator, api: Api, workers: int, saying: str) -> Memory:
    """Of a new operator, once a job that does not fit has shown that it counted the GPUs."""
    name = f"of-{workers}"
    with operator:
        load_rig.submit(api, name, workers=workers, gpusPerWorker=_GPUS)
        api.wait("TrainingJob", name, lambda job: saying in condition(job, "Scheduled")["message"])
        load_rig.wait_until_quiet(operator)
        api.delete("TrainingJob", name)
        return megabytes(operator.pid, "VmRSS"), peak_megabytes(operator.pid)


def _measure(add_nodes: Callable[[Rig], None], hold: Callable[[Api, str, str, int], None]) -> list[Memory]:
    """With every GPU free, and then with each held by a pod of its own."""
    with load_rig.empty_rig() as rig:
        api, holders = rig.namespace("team"), rig.namespace("holders")
        operator = rig.operator(api)
        add_nodes(rig)
        free = _memory(operator, api, _NODES + 1, f"{_NODES} nodes match")
        in_parallel(
            lambda n: hold(holders, f"holder-{n}", f"node-{n // _GPUS}", n % _GPUS), range(_NODES * _GPUS)
        )
        return [free, _memory(operator, api, 1, f"{_NODES} nodes match, with 0")]


def main() -> None:
    plugin = _measure(
        lambda rig: rig.grow(_NODES, FEATURE_LABELS),
        lambda api, name, node, _: load_rig.hold_gpus(api, name, node, 1),
    )
    dra = _measure(_add_dra_nodes, _claim_gpu)
    print(f"The operator's resident memory with {_NODES:,} nodes of {_GPUS} GPUs")
    cases = ("All free", f"Held by {_NODES * _GPUS:,} pods")
    for case, (before, peak_before), (after, peak_after) in zip(cases, plugin, dra, strict=True):
        added = max(after - before, peak_after - peak_before)
        print(
            f"{case}: {before:.0f} MB (peak {peak_before:.0f}) with a device plugin, "
            f"{after:.0f} MB (peak {peak_after:.0f}) with DRA. "
            f"DRA adds {added:.0f} MB; at most {_TARGET_MEGABYTES}: {verdict(added <= _TARGET_MEGABYTES)}"
        )


if __name__ == "__main__":
    main()
