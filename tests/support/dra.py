"""Plain pods with ResourceClaims, and readers of what the scheduler gave them."""

import re

from dev.fakes.dra_devices import API_VERSION, NVIDIA
from dev.host.waiting import holds, wait_for
from tests.support.jobs import bound_pods, message_of, name_of, pods_of
from tests.support.monitor.objects import pod

# Of these, a cluster with no DRA API collects none. test_without_dra.py is for every version.
NEED_THE_API = ["test_dra_*.py"]


def claim_spec(count=1, device_class=NVIDIA, **request):
    amount = {"count": count} if count else {"allocationMode": "All"}
    exactly = {"deviceClassName": device_class, **amount, **request}
    return {"devices": {"requests": [{"name": "gpus", "exactly": exactly}]}}


def dra_object(kind, name, spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def with_claim(spec, **source):
    """Changes a pod's spec. `source` is resourceClaimName or resourceClaimTemplateName."""
    spec["resourceClaims"] = [{"name": "gpus", **source}]
    spec["containers"][0]["resources"]["claims"] = [{"name": "gpus"}]


def allow_admin_access(api):
    allowed = {"resource.kubernetes.io/admin-access": "true"}
    api.patch("Namespace", api.namespace, {"metadata": {"labels": allowed}})


def claiming_pod(api, name, count=1, device_class=NVIDIA, *, node=None, metadata=None, **request):
    """Creates a pod and its ResourceClaimTemplate. A count of None asks for all of a node's devices."""
    if request.get("adminAccess"):
        allow_admin_access(api)
    api.apply(dra_object("ResourceClaimTemplate", name, {"spec": claim_spec(count, device_class, **request)}))
    # With nodeName it would pass the scheduler by, and get no devices.
    manifest = pod(name, 0, metadata, nodeSelector={"kubernetes.io/hostname": node} if node else {})
    with_claim(manifest["spec"], resourceClaimTemplateName=name)
    return api.apply(manifest)


def mark_running(api, name):
    """The kubelet's part, once the pod has a node."""
    api.wait("Pod", name, lambda now: now["spec"]["nodeName"])
    return api.patch("Pod", name, {"status": {"phase": "Running"}}, "status")


def claim_of(api, pod):
    """Waits until the pod's only claim is allocated."""
    __tracebackhide__ = True
    now = api.wait("Pod", name_of(pod), lambda now: now["status"]["resourceClaimStatuses"])
    [made] = now["status"]["resourceClaimStatuses"]
    return api.wait("ResourceClaim", made["resourceClaimName"], lambda claim: claim["status"]["allocation"])


def devices_of(api, *pods):
    """The names of their devices, sorted."""
    __tracebackhide__ = True
    allocations = [claim_of(api, pod)["status"]["allocation"] for pod in pods]
    return sorted(result["device"] for each in allocations for result in each["devices"]["results"])


def all_gone(api, *kinds):
    __tracebackhide__ = True
    wait_for(
        lambda: [f"{kind}/{name_of(each)}" for kind in kinds for each in api.list(kind)],
        lambda left: not left,
        what=f"every {' and '.join(kinds)} to go",
    )


def add_dra_node(fleet, devices):
    """To a `Fleet`. Returns the Node."""
    fleet.nodes.append(f"{fleet.api.namespace}-{len(fleet.nodes)}")
    return fleet._control_plane.add_dra_node(fleet.nodes[-1], devices, fleet.selector)


def ask(fleet, name, gpus=1, workers=1, vendor="CUDA", **accelerator):
    """Submits a job with these fields in its one accelerator."""
    accelerators = [{"vendor": vendor, "nodeSelector": fleet.selector, **accelerator}]
    fleet.submit(name, workers, gpus, accelerators=accelerators)


def given(fleet, name, workers=1):
    """The devices of a job, once all its pods have nodes."""
    __tracebackhide__ = True
    return devices_of(fleet.api, *bound_pods(fleet.api, workers, name))


def refused(fleet, name, reason, containing=""):
    """The operator says why the job waits, and the scheduler finds nothing for its pods either."""
    __tracebackhide__ = True
    message = message_of(fleet.api, "Scheduled", reason, name, containing)
    holds(
        lambda: [each for each in pods_of(fleet.api, name) if each["spec"].get("nodeName")] == [], seconds=1
    )
    return message


def complaints(operator):
    """Its errors, and its warnings about DRA's objects."""
    kinds = "resourceslice|resourceclaim|deviceclass|devicetaint"
    return re.findall(
        rf"^.*(?:ERROR|CRITICAL|Traceback|WARNING.*(?i:{kinds})).*$", operator.log(), re.MULTILINE
    )
