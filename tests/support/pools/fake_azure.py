"""An AKS agent pool. Bodies are checked against the SDK's models, and test_aks.py drives it with the SDK."""

import itertools
import json

from aiohttp import web
from azure.mgmt.containerservice import models

from tests.support.pools.standin import SECRET, Platform

CLUSTER = "/subscriptions/sub/resourceGroups/lab/providers/Microsoft.ContainerService/managedClusters/ml"
POOL = f"{CLUSTER}/agentPools/v100"
OPERATIONS = "/subscriptions/sub/providers/Microsoft.ContainerService/locations/westus/operations/"
_SCALE_SET = "aks-v100-1234-vmss"


def azure_error(status, code, message):
    return web.json_response({"error": {"code": code, "message": message}}, status=status)


def check(model, body):
    """Fails on a field that the SDK's model does not define. It keeps those, but makes no attribute."""
    _check_value(model(body))
    return body


def _check_value(value):
    if isinstance(value, list):
        for item in value:
            _check_value(item)
    elif fields := getattr(value, "_attr_to_rest_field", None):
        attributes = {field._rest_name: name for name, field in fields.items()}
        for key in value:
            assert key in attributes, f"{type(value).__name__} has no field {key}"
            _check_value(getattr(value, attributes[key]))


class FakeAzure(Platform):
    settings = property(
        lambda self: {
            "aks": {"subscription": "sub", "resourceGroup": "lab", "cluster": "ml", "agentPool": "v100"}
        }
    )

    def __init__(self):
        super().__init__()
        self._serial = itertools.count()
        self.vms = [self._new_name() for _ in range(3)]
        self.properties = {
            "count": 3,
            "vmSize": "Standard_NC6s_v3",
            "mode": "User",
            "nodeTaints": ["sku=gpu:NoSchedule"],
            "provisioningState": "Succeeded",
            "powerState": {"code": "Running"},
        }
        self.version = 1
        self.autoscaled = False
        self.busy = False
        self.operation_error = None
        self.shortage = None  # the error that creating a VM ends in, once `stock` is used up
        self.stock = 0
        self.failures_listed = 0  # how many of the VMs that it could not create stay in the list
        self.unallocated = []
        self.operation_header = "Azure-AsyncOperation"
        self.operations = []
        self.created = []
        self._pending = None

    def _new_name(self):
        return f"{_SCALE_SET}{next(self._serial):06}"

    def _resource_id(self, name):
        scale_set, index = (_SCALE_SET, int(name[-6:])) if name.startswith(_SCALE_SET) else (name, 0)
        return (
            "/subscriptions/sub/resourceGroups/MC_lab_ml/providers/Microsoft.Compute"
            f"/virtualMachineScaleSets/{scale_set}/virtualMachines/{index}"
        )

    def provider_id(self, name):
        return "azure://" + self._resource_id(name).replace("MC_lab", "mc_lab")

    def running(self):
        return [name for name in self.vms if name not in self.unallocated]

    def advance(self):
        if self._pending is None:
            return
        effect, self._pending = self._pending, None
        self.version += 1
        error = self.operation_error or effect()
        state = "Failed" if error else "Succeeded"
        self.operations[-1].update(status=state, error=error)
        self.properties.update(provisioningState=state, status={"provisioningError": error})

    async def serve(self, seen):
        if seen.headers.get("Authorization") != f"Bearer {SECRET}":
            return azure_error(401, "InvalidAuthenticationToken", "The access token is invalid.")
        if seen.path.startswith(OPERATIONS):
            assert seen.query["api-version"] == "2017-08-31"
            return self._operation(self.operations[int(seen.path.removeprefix(OPERATIONS))])
        if seen.path.endswith("/instanceView"):
            return self._instance_view(seen.path.removesuffix("/instanceView"))
        assert seen.query["api-version"] == "2026-09-01"
        match seen.method, seen.path.replace(POOL, "POOL").replace(CLUSTER, "CLUSTER"):
            case "GET", "CLUSTER":
                cluster = {"properties": {"nodeResourceGroup": "MC_lab_ml"}}
                return web.json_response(check(models.ManagedCluster, cluster))
            case "GET", "POOL":
                return web.json_response(self._pool())
            case "GET", "POOL/machines":
                return web.json_response(self._page(int(seen.query.get("$skipToken", 0))))
            case (("PUT" | "POST"), _) if self.busy or self._pending:
                return azure_error(409, "OperationNotAllowed", "Another operation is in progress.")
            case "PUT", "POOL":
                return self._put(check(models.AgentPool, json.loads(seen.body))["properties"], seen.headers)
            case "POST", "POOL/deleteMachines":
                names = check(models.AgentPoolDeleteMachinesParameter, json.loads(seen.body))["machineNames"]
                assert set(names) <= set(self.vms)
                return web.Response(status=202, headers=self._start("Deleting", lambda: self._delete(names)))
        return azure_error(404, "ResourceNotFound", f"The resource {seen.path} was not found.")

    def _pool(self):
        properties = self.properties | {"eTag": f"tag-{self.version}", "enableAutoScaling": self.autoscaled}
        if self.busy:
            properties["provisioningState"] = "Upgrading"
        return check(models.AgentPool, {"id": POOL, "name": "v100", "properties": properties})

    def _page(self, start):
        machines = [
            {"name": name, "properties": {"resourceId": self._resource_id(name)}} for name in self.vms
        ]
        page = {"value": [check(models.Machine, machine) for machine in machines[start : start + 2]]}
        if start + 2 < len(machines):
            page["nextLink"] = f"{self.url}{POOL}/machines?api-version=2026-09-01&$skipToken={start + 2}"
        return page

    def _instance_view(self, resource_id):
        [name] = [name for name in self.vms if self._resource_id(name) == resource_id]
        codes = ["ProvisioningState/succeeded", "PowerState/running"]
        if name in self.unallocated:
            codes = ["ProvisioningState/failed/AllocationFailed"]
        return web.json_response({"statuses": [{"code": code} for code in codes]})

    def _operation(self, operation):
        if self.operation_header == "Location":
            status = {"InProgress": 202, "Succeeded": 204, "Failed": 400}[operation["status"]]
            return web.Response(status=status)
        return web.json_response(operation)

    def _put(self, properties, headers):
        if headers["If-Match"].strip('"') != f"tag-{self.version}":
            return azure_error(412, "PreconditionFailed", "The ETag does not match.")
        assert properties["nodeTaints"] == self.properties["nodeTaints"], "a PUT resets what it leaves out"
        assert "nodeImageVersion" not in properties, "that is a rollback"
        self.properties.update(properties)
        profile = properties.get("virtualMachinesProfile")
        count = (
            sum(entry["count"] for entry in profile["scale"]["manual"]) if profile else properties["count"]
        )
        assert count >= len(self.vms), "lowering the count lets Azure choose the victim"
        headers = self._start("Scaling", lambda: self._create(count))
        return web.json_response(self._pool(), headers=headers)

    def _start(self, state, effect):
        self.version += 1
        self.properties["provisioningState"] = state
        self._pending = effect
        self.operations.append({"status": "InProgress"})
        link = f"{self.url}{OPERATIONS}{len(self.operations) - 1}?api-version=2017-08-31&c={'x' * 2000}"
        return {self.operation_header: link}

    def _create(self, count):
        while len(self.vms) < count and (self.stock or not self.shortage):
            self.stock = max(0, self.stock - 1)
            self.created.append(self._new_name())
            self.vms.append(self.created[-1])
        if not self.shortage:
            self.created += self.unallocated
            self.unallocated = []
        while len(self.vms) < count and len(self.unallocated) < self.failures_listed:
            self.unallocated.append(self._new_name())
            self.vms.append(self.unallocated[-1])
        return self.shortage if len(self.running()) < count else None

    def _delete(self, names):
        self.vms = [name for name in self.vms if name not in names]
        self.unallocated = [name for name in self.unallocated if name not in names]
        self.properties["count"] -= len(names)
