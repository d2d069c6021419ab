"""What the stand-in platforms share: a server on loopback, faults to inject, and a controller's loop."""

import base64
import time
import traceback
from dataclasses import dataclass

from aiohttp import web

from trainwarden.api.meta import Meta
from trainwarden.api.pools import PoolProvider
from trainwarden.clients.identity import Identity, Token
from trainwarden.clients.pools.interface import MAX_HANDLE, Machine, PoolRequest
from trainwarden.clients.pools.providers import Providers
from trainwarden.clients.secrets import Secrets
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import Done, InProgress, Refused

SECRET = "s3cr3t-fake-value"
LOSE_REPLY = "lose the reply"
LOSE_REQUEST = "lose the request"


class FakeKube:
    """Holds Secrets as text, by name and key."""

    def __init__(self, **secrets):
        self.secrets = secrets

    async def get(self, kind, key):
        assert (kind.name, key[0]) == ("Secret", "trainwarden")
        if (data := self.secrets.get(key[1])) is None:
            return None
        encoded = {k: v if isinstance(v, bytes) else v.encode() for k, v in data.items()}
        return {"data": {k: base64.b64encode(v).decode() for k, v in encoded.items()}}


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def writes(self):
        return self.method != "GET" and not self.path.endswith("/listManagedInstances")


class Server:
    """Subclasses implement `serve`. An exception in it fails the test."""

    def __init__(self):
        self.seen = []
        self.errors = []
        self.fault = lambda seen: None  # may give a response, LOSE_REPLY or LOSE_REQUEST

    async def start(self, tls=None):
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def stop(self):
        if self._runner.server:
            await self._runner.cleanup()

    @property
    def writes(self):
        return [seen for seen in self.seen if seen.writes]

    def fail_once(self, fault, when=lambda seen: seen.writes):
        faults = [fault]
        self.fault = lambda seen: faults.pop() if faults and when(seen) else None

    async def _handle(self, request):
        seen = Seen(request.method, request.path, dict(request.query), request.headers, await request.read())
        self.seen.append(seen)
        fault = self.fault(seen)
        if isinstance(fault, web.StreamResponse):
            return fault
        response = web.Response(status=500)
        try:
            if fault != LOSE_REQUEST:
                response = await self.serve(seen)
        except Exception:
            self.errors.append(traceback.format_exc())
        if fault:
            request.transport.abort()
        return response


class Platform(Server):
    """Starts with three running machines. Operations move only in `advance`."""

    def __init__(self):
        super().__init__()
        self.kube = FakeKube(login={"username": "admin", "password": SECRET, "token": SECRET + "\n"})
        self.tokens_issued = 0
        self.identity = Identity({"Google": self._token, "Azure": self._token})

    def _token(self, scope):
        self.tokens_issued += 1
        return Token(SECRET, time.time() + 3600)

    @property
    def pool(self):
        """A new one each time, as after a restart of the operator."""
        providers = Providers(Secrets(self.kube, "trainwarden"), self.identity, self.url, self.url, self.url)
        return providers.open(PoolProvider.model_validate(self.settings), "v100")

    def machine(self, name):
        return Machine(name, self.provider_id(name), self.system_uuid(name))

    def system_uuid(self, name):
        return ""

    def nodes(self):
        return [
            Node(Meta(name), provider_id=self.provider_id(name), system_uuid=self.system_uuid(name))
            for name in self.running()
        ]

    async def remove(self, name, request_id="removal", **options):
        machine = self.machine(name)
        return await self.drive(lambda request: self.pool.remove(machine, request), request_id, **options)

    async def grow(self, size, request_id="growth", **options):
        return await self.drive(lambda request: self.pool.grow(size, request), request_id, **options)

    async def power_on(self, name, request_id="start", **options):
        machine = self.machine(name)
        return await self.drive(lambda request: self.pool.power_on(machine, request), request_id, **options)

    async def drive(self, call, request_id, *, keep_handle=True, calls_per_step=1):
        """Repeats a call as a controller would, until it is done or refused."""
        handle = ""
        for _ in range(20):
            for _ in range(calls_per_step):
                outcome = await call(PoolRequest(request_id, handle))
                assert SECRET not in repr(outcome)
                if isinstance(outcome, Done | Refused):
                    return outcome
                if isinstance(outcome, InProgress) and keep_handle:
                    handle = outcome.handle
                    assert 0 < len(handle) <= MAX_HANDLE
            self.advance()
        raise AssertionError(f"it never ended: {outcome}")

    def settle(self):
        for _ in range(5):
            self.advance()
