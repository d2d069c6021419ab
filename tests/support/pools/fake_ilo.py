"""An HPE iLO 4 with one machine, after HPE's description of its API."""

import json

from aiohttp import web

from tests.support.pools.standin import Platform

_SYSTEMS = "/redfish/v1/Systems/"
_SYSTEM = f"{_SYSTEMS}1/"
_RESET = f"{_SYSTEM}Actions/ComputerSystem.Reset/"


def ilo_reply(status, message_id):
    error = {
        "@Message.ExtendedInfo": [{"MessageID": message_id}],
        "code": "iLO.0.10.ExtendedInfo",
        "message": "See @Message.ExtendedInfo for more information.",
    }
    return web.json_response({"error": error}, status=status)


class FakeIlo(Platform):
    def __init__(self):
        super().__init__()
        self.offers = ["On", "ForceOff", "ForceRestart", "Nmi", "PushPowerButton"]
        self.system = {"PowerState": "On", "UUID": self.system_uuid("gpu-0").upper(), "HostName": None}
        self.entry = {}
        self.path = ""
        self.resets = []
        self.process = None  # set it to None to restart the operator
        self._pending = []

    @property
    def settings(self):
        machines = [{"node": "gpu-0", "url": self.url + self.path, **self.entry}]
        return {"redfish": {"machines": machines, "secretName": "login"}}

    @property
    def pool(self):
        self.process = self.process or super().pool
        return self.process

    def provider_id(self, name):
        return f"k3s://{name}"

    def system_uuid(self, name):
        return "39373638-3935-584d-5138-33333030585a"

    def running(self):
        return ["gpu-0"] if self.system["PowerState"] == "On" else []

    def advance(self):
        """Until now it has reported the old state: it knows no PoweringOff."""
        while self._pending:
            goes_on = self._pending.pop(0) == "On" or not self.running()
            self.system["PowerState"] = "On" if goes_on else "Off"

    async def serve(self, seen):
        if not seen.path.endswith("/"):
            return web.Response(status=308, headers={"Location": f"https://ilo.invalid{seen.path}/"})
        if (seen.method, seen.path) == ("GET", _SYSTEMS):
            return web.json_response({"Members": [{"@odata.id": _SYSTEM}]})
        if (seen.method, seen.path) == ("GET", _SYSTEM):
            reset = {"target": _RESET, "ResetType@Redfish.AllowableValues": self.offers}
            return web.json_response(self.system | {"Actions": {"#ComputerSystem.Reset": reset}})
        assert (seen.method, seen.path) == ("POST", _RESET)
        reset_type = json.loads(seen.body)["ResetType"]
        assert reset_type in self.offers
        self.resets.append(reset_type)
        self._pending.append(reset_type)
        return ilo_reply(200, "Base.0.10.Success")
