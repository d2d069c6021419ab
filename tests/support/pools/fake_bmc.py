"""sushy-tools' Redfish emulator with its fake driver and its own password check, on a clock of ours."""

import uuid
from types import SimpleNamespace

import bcrypt
from aiohttp import web
from sushy_tools.emulator import main
from sushy_tools.emulator.resources.systems import fakedriver
from werkzeug.test import Client

from tests.support.pools.standin import SECRET, Platform


class FakeBmc(Platform):
    def __init__(self, folder, monkeypatch, names=("gpu-0", "gpu-1", "gpu-2")):
        super().__init__()
        self.now = 0
        self.ids = {name: str(uuid.uuid5(uuid.NAMESPACE_DNS, name)) for name in names}
        self.options = {}
        monkeypatch.setattr(fakedriver, "time", SimpleNamespace(time=lambda: self.now))
        monkeypatch.setattr(main.app, "_cache", {}, raising=False)  # its drivers, from the last test
        systems = [
            {"uuid": id_, "name": name, "power_state": "On", "nics": []} for name, id_ in self.ids.items()
        ]
        for key, value in {"FAKE_DRIVER": True, "FAKE_SYSTEMS": systems, "STATE_DIR": str(folder)}.items():
            monkeypatch.setitem(main.app.config, f"SUSHY_EMULATOR_{key}", value)
        passwords = folder / "htpasswd"
        passwords.write_bytes(b"admin:" + bcrypt.hashpw(SECRET.encode(), bcrypt.gensalt(4)))
        self._emulator = Client(main.RedfishAuthMiddleware(main.app, str(passwords)))

    @property
    def settings(self):
        machines = [{"node": name, "url": self.system_url(name)} for name in self.ids]
        return {"redfish": {"machines": machines, "secretName": "login", **self.options}}

    def system_url(self, name):
        return f"{self.url}/redfish/v1/Systems/{self.ids[name]}"

    def provider_id(self, name):
        return f"k3s://{name}"

    def system_uuid(self, name):
        return self.ids.get(name, "")

    def running(self):
        return [name for name, id_ in self.ids.items() if main.app.systems.get_power_state(id_) == "On"]

    def advance(self):
        self.now += 12  # the driver takes up to 11 s

    async def serve(self, seen):
        reply = self._emulator.open(seen.path, method=seen.method, headers=dict(seen.headers), data=seen.body)
        return web.Response(status=reply.status_code, body=reply.data, content_type="application/json")
