"""Plain pods with ResourceClaims, and readers of what the scheduler gave them."""

from dev.fakes.dra_devices import API_VERSION, NVIDIA
from dev.host.waiting import wait_for
from tests.support.jobs import name_of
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


def claiming_pod(api, name, count=1, device_class=NVIDIA, *, node=None, admin=False, metadata=None, **spec):
    """Creates a pod and its ResourceClaimTemplate. A count of None asks for all of a node's devices."""
    if admin:
        allowed = {"resource.kubernetes.io/admin-access": "true"}
        api.patch("Namespace", api.namespace, {"metadata": {"labels": allowed}})
    request = claim_spec(count, device_class, **({"adminAccess": True} if admin else {}))
    api.apply(dra_object("ResourceClaimTemplate", name, {"spec": request}))
    if node:  # with nodeName it would pass the scheduler by, and get no devices
        spec["nodeSelector"] = {"kubernetes.io/hostname": node}
    manifest = pod(name, 0, metadata, **spec)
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
