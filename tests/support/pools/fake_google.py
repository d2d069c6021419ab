"""A GKE node pool in two zones. Every request and reply is checked against the discovery documents."""

import json
import re
import uuid

from aiohttp import web

from tests.support.pools.discovery import find_method
from tests.support.pools.standin import SECRET, Platform

ZONES = ("us-central1-a", "us-central1-b")
_BASES = {ZONES[0]: "gke-ml-v100-aaaa", ZONES[1]: "gke-ml-v100-bbbb"}
_COMPUTE = "https://www.googleapis.com/compute/v1/projects/lab/zones"


def google_error(status, reason, message):
    error = {"code": status, "message": message, "errors": [{"reason": reason, "message": message}]}
    return web.json_response({"error": error}, status=status)


class FakeGoogle(Platform):
    settings = property(
        lambda self: {
            "gke": {"project": "lab", "location": "us-central1", "cluster": "ml", "nodePool": "v100"}
        }
    )

    def __init__(self):
        super().__init__()
        self.members = {zone: {} for zone in ZONES}
        for zone, suffix in ((ZONES[0], "x0"), (ZONES[0], "x1"), (ZONES[1], "x2")):
            self.members[zone][f"{_BASES[zone]}-{suffix}"] = {
                "currentAction": "NONE",
                "instanceStatus": "RUNNING",
            }
        self.outsiders = {"other-vm"}
        self.autoscaled = False
        self.busy = False
        self.node_pool = {}  # fields that replace the usual ones
        self.shortage = {}  # zone: the error code that creating a VM there ends in
        self.operation_error = None
        self.operations = {}
        self.created = []
        self._scheduled = []

    def provider_id(self, name):
        zone = next((zone for zone, base in _BASES.items() if name.startswith(base)), ZONES[0])
        return f"gce://lab/{zone}/{name}"

    def running(self):
        return [name for group in self.members.values() for name, m in group.items() if "instanceStatus" in m]

    def advance(self):
        """An operation is DONE one step before its VMs are."""
        for zone, group in self.members.items():
            for name, member in list(group.items()):
                if member["currentAction"] == "DELETING":
                    del group[name]
                elif member["currentAction"] == "CREATING" and zone in self.shortage:
                    error = {"code": self.shortage[zone], "message": f"{self.shortage[zone]} in {zone}"}
                    member["lastAttempt"] = {"errors": {"errors": [error]}}
                elif member["currentAction"] == "CREATING":
                    member.update(currentAction="NONE", instanceStatus="RUNNING")
        while self._scheduled:
            operation, zone, names, action = self._scheduled.pop(0)
            operation["status"] = "DONE"
            if self.operation_error:
                operation["error"] = {"errors": [self.operation_error]}
                continue
            for name in names:
                if action == "CREATING":
                    assert name not in self.members[zone]
                    self.created.append(name)
                    self.members[zone][name] = {}
                if name in self.members[zone]:
                    self.members[zone][name]["currentAction"] = action

    async def serve(self, seen):
        if seen.headers.get("Authorization") != f"Bearer {SECRET}":
            return google_error(401, "authError", "Invalid Credentials")
        method, parameters = find_method(seen.method, seen.path)
        body = json.loads(seen.body) if seen.body else None
        method.check_request(seen.query, body)
        if (reply := self._reply(method.name, parameters, seen.query, body)) is None:
            return google_error(404, "notFound", f"The resource '{seen.path}' was not found")
        method.check_reply(reply)
        return web.json_response(reply)

    def _reply(self, method, parameters, query, body):
        if method.endswith("nodePools.get"):
            return self._node_pool() if parameters == ("lab", "us-central1", "ml", "v100") else None
        project, zone, name = parameters
        assert project == "lab"
        if method == "instances.get":
            return {"name": name} if name in self.outsiders or name in self.members[zone] else None
        if method == "zoneOperations.get":
            return self.operations.get((zone, name))
        assert name == f"{_BASES[zone]}-grp"
        if method.endswith(".get"):
            return {"name": name, "baseInstanceName": _BASES[zone], "targetSize": len(self.members[zone])}
        if method.endswith(".listManagedInstances"):
            return self._page(zone, int(query.get("pageToken", "+/=0").removeprefix("+/=")))
        return self._start(method, zone, uuid.UUID(query["requestId"]), body["instances"])

    def _node_pool(self):
        return {
            "name": "v100",
            "status": "RECONCILING" if self.busy else "RUNNING",
            "autoscaling": {"enabled": True} if self.autoscaled else {},
            "instanceGroupUrls": [f"{_COMPUTE}/{z}/instanceGroupManagers/{_BASES[z]}-grp" for z in ZONES],
            **self.node_pool,
        }

    def _page(self, zone, start):
        members = [
            {"name": name, "instance": f"{_COMPUTE}/{zone}/instances/{name}", **member}
            for name, member in self.members[zone].items()
        ]
        page = {"managedInstances": members[start : start + 1]} if members else {}
        return page | ({"nextPageToken": f"+/={start + 1}"} if start + 1 < len(members) else {})

    def _start(self, method, zone, request_id, instances):
        key = zone, f"operation-{request_id}"
        if key not in self.operations:
            self.operations[key] = {"name": key[1], "status": "RUNNING"}
            if method.endswith(".createInstances"):
                names, action = [instance["name"] for instance in instances], "CREATING"
            else:
                names, action = [i.removeprefix(f"zones/{zone}/instances/") for i in instances], "DELETING"
            assert all(re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name) for name in names)
            self._scheduled.append((self.operations[key], zone, names, action))
        return self.operations[key]
