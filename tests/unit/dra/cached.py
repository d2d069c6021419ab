"""The operator's caches, filled with objects as the API server would send them."""

import itertools

from dev.fakes import dra_devices
from tests.support.dra import claim_spec
from trainwarden.controllers.context import Context
from trainwarden.decisions.dra import held_apart
from trainwarden.decisions.placement.fleet import Fleet
from trainwarden.decisions.placement.groups import NodeFinder

H100 = "nvidia.com/gpu@NVIDIA H100 80GB HBM3"
_VERSIONS = itertools.count(1)


def stamped(body, name=None, **meta):
    meta = {"name": name, **body.get("metadata", {}), **meta}
    return body | {"metadata": {"uid": meta["name"], "resourceVersion": str(next(_VERSIONS)), **meta}}


class Cached:
    def __init__(self, readable=True, mapped=False, **nodes):
        """Each node has a list of devices, or a number of GPUs from a device plugin."""
        context = Context(None, "operator")
        self.nodes, self.pods, self.dra, self._mapped = context.nodes, context.pods, context.dra, mapped
        self.slices, self.classes, self.claims = self.dra.needed
        for name, gpus in nodes.items():
            self.add_node(name, *(([], gpus) if isinstance(gpus, int) else (gpus, 0)))
        for store in self.dra.needed:
            store.set_readable(readable)

    def add_node(self, name, devices, plugin=0, generation=1):
        ready = [{"type": "Ready", "status": "True"}]
        status = {"allocatable": {"cpu": 64, "nvidia.com/gpu": plugin}, "conditions": ready}
        self.nodes.put(node := stamped({"status": status}, name, labels={"pool": "gpus"}))
        for each in dra_devices.resource_slices(node, devices, generation):
            each["metadata"]["name"] += f"-{generation}"
            self.slices.put(stamped(each))
        for each in dra_devices.device_classes(devices):
            if not self._mapped:
                each["spec"].pop("extendedResourceName", None)
            self.classes.put(stamped(each))

    def claim(self, name, node=None, devices=(), users=1, admin=False, **request):
        body = {"spec": claim_spec(**request, **({"adminAccess": True} if admin else {}))}
        if node:
            results = [
                {"driver": each.driver, "pool": node, "device": each.name, "adminAccess": admin}
                for each in devices
            ]
            reserved = [{"resource": "pods"}] * users
            body["status"] = {"allocation": {"devices": {"results": results}}, "reservedFor": reserved}
        self.claims.put(stamped(body, name, namespace="team"))

    def pod(self, name, claim=None, node="", limits=None, status=None, **meta):
        spec = {"nodeName": node, "containers": [{"resources": {"limits": limits or {}}}]}
        spec["resourceClaims"] = [{"name": "gpus", "resourceClaimName": claim}] if claim else []
        refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no"}
        status = ({"phase": "Running"} if node else {"conditions": [refused]}) | (status or {})
        self.pods.put(stamped({"spec": spec, "status": status}, name, namespace="team", **meta))
        return self.get_pod(name)

    def holder(self, name, node, devices, **meta):
        self.claim(name, node, devices)
        return self.pod(name, name, node, **meta)

    def get_pod(self, name):
        return self.pods.get(("team", name))

    def node(self, name):
        return self.nodes.get(("", name))

    def fleet(self, **more):
        shared = {n: held_apart(its, self.node(n)) for n, its in self.dra.shared_claims_by_node().items()}
        finder = NodeFinder(list(self.nodes), classes=self.dra.classes)
        return Fleet(finder, list(self.pods), shared_claims=shared, **more)
