"""A power webhook as the manual asks users to write one."""

import json

from aiohttp import web

from tests.support.pools.standin import SECRET, Platform


class FakeWebhook(Platform):
    def __init__(self):
        super().__init__()
        self.power = dict.fromkeys(("gpu-0", "gpu-1", "gpu-2"), True)
        self.options = {"token": {"name": "login", "key": "token"}}
        self._request_ids = set()

    @property
    def settings(self):
        return {"webhook": {"url": f"{self.url}/nodes", **self.options}}

    def provider_id(self, name):
        return f"k3s://{name}"

    def running(self):
        return [name for name, on in self.power.items() if on]

    def advance(self):
        """It acts at once."""

    async def serve(self, seen):
        assert (seen.method, seen.path, seen.headers["Content-Type"]) == (
            "POST",
            "/nodes",
            "application/json",
        )
        if "token" in self.options and seen.headers.get("Authorization") != f"Bearer {SECRET}":
            return web.Response(status=401)
        call = json.loads(seen.body)
        if call["node"] not in self.power:
            return web.Response(status=422, text=f"unknown node {call['node']}")
        if call["requestID"] not in self._request_ids:
            self._request_ids.add(call["requestID"])
            self.power[call["node"]] = {"PowerOn": True, "PowerOff": False}[call["action"]]
        return web.Response(status=202)
