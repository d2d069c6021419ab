"""How dcgm-exporter and AMD's device-metrics-exporter label the GPUs of a DRA node."""

from collections.abc import Iterator

from dev.cluster.api import Object, Objects
from dev.fakes.dra_devices import AMD, NVIDIA
from dev.fakes.gpu_nodes import ExportedGpu


def exported_gpus(slices: Objects, claims: Objects, pods: Objects, labelled: bool) -> Iterator[ExportedGpu]:
    """`pods` are those that run on the node."""
    devices = [(each["spec"], device) for each in slices for device in each["spec"].get("devices", [])]
    for number, (spec, device) in enumerate(devices):
        attributes = {key: str(*value.values()) for key, value in device["attributes"].items()}
        users = list(_users(spec, device["name"], claims, pods))
        in_use = any(not is_admin for _, is_admin in users)
        holders = [labels for labels, _ in users] if labelled else []
        if spec["driver"] == NVIDIA and attributes["type"] != "vfio":
            card = int(device["name"].split("-")[1])
            own = {"modelName": attributes["productName"]}
            if attributes["type"] == "mig":
                if "uuid" not in attributes and not in_use:
                    continue  # it would be made on demand
                own |= {"GPU_I_PROFILE": attributes["profile"], "GPU_I_ID": str(number + 1)}
                holders = []  # dcgm-exporter looks for a MIG device's pods under the wrong key
            # Once for each pod, even for one with admin access.
            yield from (ExportedGpu("CUDA", card, in_use, own | holder) for holder in holders or [{}])
        elif spec["driver"] == AMD:
            own = {
                "gpu_partition_id": str(int(device["name"].split("-")[1]) % 8),
                "gpu_compute_partition_type": attributes["partitionProfile"].partition("_")[0],
            }
            holder = {key: holders[-1][key] for key in ("pod", "namespace", "container")} if holders else {}
            yield ExportedGpu("ROCm", number, in_use, own | holder)


def _users(
    spec: Object, device: str, claims: Objects, pods: Objects
) -> Iterator[tuple[dict[str, str], bool]]:
    """The labels of each pod that has the device, and whether that is with admin access."""
    running = {pod["metadata"]["uid"]: pod for pod in pods}
    wanted = (spec["driver"], spec["pool"]["name"], device)
    for claim in claims:
        status = claim.get("status", {})
        users = [running[each["uid"]] for each in status.get("reservedFor", []) if each["uid"] in running]
        for result in status.get("allocation", {}).get("devices", {}).get("results", []):
            if (result["driver"], result["pool"], result["device"]) == wanted:
                yield from ((_labels(pod, claim, result), result.get("adminAccess", False)) for pod in users)


def _labels(pod: Object, claim: Object, result: Object) -> dict[str, str]:
    containers = pod["spec"]["containers"]
    container = next((each for each in containers if each["resources"].get("claims")), containers[0])
    return {
        "pod": pod["metadata"]["name"],
        "namespace": pod["metadata"]["namespace"],
        "container": container["name"],
        "dra_claim_name": claim["metadata"]["name"],
        "dra_claim_namespace": claim["metadata"]["namespace"],
        "dra_driver_name": result["driver"],
        "dra_pool_name": result["pool"],
        "dra_device_name": result["device"],
    }
