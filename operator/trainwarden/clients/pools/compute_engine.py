"""The parts of Compute Engine's API behind a GKE node pool: managed instance groups and their operations."""

import re
import uuid
from dataclasses import dataclass
from urllib.parse import quote

from trainwarden.api.base import Json, Model
from trainwarden.clients.pools.interface import ProviderError
from trainwarden.clients.pools.transport import MAX_PAGES, Endpoint, Reply, ServerError
from trainwarden.model.pool_replies import PoolCause, Refused, RetryAfter

_GROUP_URL = re.compile(r".*/projects/([^/]+)/zones/([^/]+)/instanceGroup(?:Manager)?s/([^/]+)")
_CAUSES = (  # found in a code, ignoring case and underscores; a rate limit is a quota too, so it is first
    ("ratelimit", PoolCause.THROTTLED),
    ("quota", PoolCause.QUOTA),
    ("resourcepoolexhausted", PoolCause.STOCK_OUT),
    ("insufficientcapacity", PoolCause.STOCK_OUT),
    ("permission", PoolCause.PERMISSION),
    ("resourcenotready", PoolCause.BUSY),
    ("failedprecondition", PoolCause.BUSY),
)


class _Error(Model):
    code: str = ""
    reason: str = ""
    message: str = ""


class Errors(Model):
    errors: tuple[_Error, ...] = ()
    message: str = ""
    status: str = ""

    @property
    def complaint(self) -> ServerError:
        codes = " ".join([self.status, *(error.code + error.reason for error in self.errors)])
        plain = codes.lower().replace("_", "")
        texts = dict.fromkeys(error.message or error.code for error in self.errors)
        cause = next((cause for word, cause in _CAUSES if word in plain), None)
        return ServerError(self.message or " ".join(texts), cause)


class _ErrorReply(Model):
    error: Errors


def google_complaint(reply: Reply) -> ServerError:
    parsed = reply.parsed(_ErrorReply)
    return parsed.error.complaint if parsed else ServerError("")


class ComputeOperation(Model):
    name: str
    status: str
    error: Errors | None = None


class _Attempt(Model):
    errors: Errors = Errors()


class Member(Model):
    name: str
    current_action: str = "NONE"
    instance_status: str = ""
    last_attempt: _Attempt = _Attempt()

    @property
    def leaving(self) -> bool:
        return self.current_action in ("DELETING", "ABANDONING")

    @property
    def creating(self) -> bool:
        return self.current_action.startswith("CREATING")

    @property
    def failed(self) -> bool:
        """The last try to create it failed. The group would go on trying for ever."""
        never_ran = self.instance_status != "RUNNING" and (self.creating or self.leaving)
        return never_ran and bool(self.last_attempt.errors.errors)


class _Members(Model):
    managed_instances: tuple[Member, ...] = ()
    next_page_token: str = ""


class _Manager(Model):
    base_instance_name: str


@dataclass(frozen=True, slots=True)
class InstanceGroup:
    server: Endpoint
    project: str
    zone: str
    name: str

    @staticmethod
    def at(server: Endpoint, url: str) -> "InstanceGroup":
        """Only the URL's path counts: requests go to `server`."""
        if (match := _GROUP_URL.fullmatch(url)) is None:
            message = f"GKE names an instance group that is not zonal: {server.quote(url)}"
            raise ProviderError(Refused(PoolCause.MISCONFIGURED, message))
        return InstanceGroup(server, *match.groups())

    def provider_id(self, member: Member) -> str:
        return f"gce://{self.project}/{self.zone}/{member.name}"

    async def base_name(self) -> str:
        return (await self.server.read(_Manager, self._path)).base_instance_name

    async def members(self) -> list[Member]:
        members: list[Member] = []
        query = ""
        for _ in range(MAX_PAGES):
            page = await self.server.read(_Members, f"{self._path}/listManagedInstances{query}", "POST")
            members += page.managed_instances
            if not page.next_page_token:
                return members
            query = f"?pageToken={quote(page.next_page_token, safe='')}"
        raise ProviderError(
            RetryAfter(PoolCause.UNREACHABLE, f"The list of {self.name}'s instances does not end.")
        )

    async def create(self, names: list[str], request_id: str) -> ComputeOperation | RetryAfter | Refused:
        return await self._act("createInstances", {"instances": [{"name": n} for n in names]}, request_id)

    async def delete(self, names: list[str], request_id: str) -> ComputeOperation | RetryAfter | Refused:
        instances = [f"zones/{self.zone}/instances/{name}" for name in names]
        body = {"instances": instances, "skipInstancesOnValidationError": True}
        return await self._act("deleteInstances", body, request_id)

    async def operation(self, name: str) -> ComputeOperation | None:
        """None once Compute Engine has forgotten it."""
        reply = await self.server.ask(_zonal(self.project, self.zone, "operations", name))
        return None if reply.status == 404 else self.server.understand(ComputeOperation, reply)

    @property
    def _path(self) -> str:
        return _zonal(self.project, self.zone, "instanceGroupManagers", self.name)

    async def _act(self, verb: str, body: Json, request_id: str) -> ComputeOperation | RetryAfter | Refused:
        # Compute Engine ignores a repeat of this UUID, which must therefore differ between steps.
        step_id = uuid.uuid5(uuid.NAMESPACE_URL, f"{self._path}/{verb}#{request_id}")
        reply = await self.server.write("POST", f"{self._path}/{verb}?requestId={step_id}", body)
        if not reply.ok:
            return self.server.explain(reply)
        if (operation := reply.parsed(ComputeOperation)) is None:
            garbled = RetryAfter(
                PoolCause.UNREACHABLE, f"{self.server.name} named no operation in its reply."
            )
            raise ProviderError(garbled, maybe_written=True)
        return operation


async def instance_exists(server: Endpoint, project: str, zone: str, name: str) -> bool:
    reply = await server.ask(_zonal(project, zone, "instances", name))
    if not reply.ok and reply.status != 404:
        raise ProviderError(server.explain(reply))
    return reply.ok


def _zonal(project: str, zone: str, collection: str, name: str) -> str:
    parts = ("projects", project, "zones", zone, collection, name)
    return "/compute/v1/" + "/".join(quote(part, safe=":") for part in parts)
