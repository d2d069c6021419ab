"""The parts of Compute Engine's API behind a GKE node pool: managed instance groups and their operations."""

import re
import uuid
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

from trainwarden.api.base import Json, Model
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.clients.http import HttpResponse
from trainwarden.clients.pools.interface import ProviderError, misconfigured
from trainwarden.clients.pools.transport import Endpoint, ServerError, nested, try_parse
from trainwarden.model.pool_replies import Refused, RetryAfter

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


class ComputeErrors(Model):
    errors: tuple[_Error, ...] = ()
    message: str = ""
    status: str = ""

    @property
    def server_error(self) -> ServerError:
        codes = " ".join([self.status, *(error.code + error.reason for error in self.errors)])
        plain = codes.lower().replace("_", "")
        texts = dict.fromkeys(error.message or error.code for error in self.errors)
        cause = next((cause for word, cause in _CAUSES if word in plain), None)
        return ServerError(self.message or " ".join(texts), cause)


class _ErrorBody(Model):
    error: ComputeErrors


def parse_google_error(response: HttpResponse) -> ServerError:
    parsed = try_parse(_ErrorBody, response)
    return parsed.error.server_error if parsed else ServerError("")


class ComputeOperation(Model):
    name: str
    status: str
    error: ComputeErrors | None = None


class ManagedInstance(Model):
    name: str
    current_action: str = "NONE"
    instance_status: str = ""
    last_errors: Annotated[ComputeErrors, nested("lastAttempt", "errors")] = ComputeErrors()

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
        return never_ran and bool(self.last_errors.errors)


class _Members(Model):
    managed_instances: tuple[ManagedInstance, ...] = ()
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
            raise misconfigured(f"GKE names an instance group that is not zonal: {server.sanitize(url)}")
        return InstanceGroup(server, *match.groups())

    def provider_id(self, member: ManagedInstance) -> str:
        return f"gce://{self.project}/{self.zone}/{member.name}"

    async def base_name(self) -> str:
        return (await self.server.read(_Manager, self._path)).base_instance_name

    async def members(self) -> list[ManagedInstance]:
        link = f"{self._path}/listManagedInstances"

        def next_link(page: _Members) -> str:
            return page.next_page_token and f"{link}?pageToken={quote(page.next_page_token, safe='')}"

        pages = await self.server.read_pages(_Members, link, next_link, "POST")
        return [member for page in pages for member in page.managed_instances]

    async def create(self, names: list[str], request_id: str) -> ComputeOperation | RetryAfter | Refused:
        return await self._post("createInstances", {"instances": [{"name": n} for n in names]}, request_id)

    async def delete(self, names: list[str], request_id: str) -> ComputeOperation | RetryAfter | Refused:
        instances = [f"zones/{self.zone}/instances/{name}" for name in names]
        body = {"instances": instances, "skipInstancesOnValidationError": True}
        return await self._post("deleteInstances", body, request_id)

    async def operation(self, name: str) -> ComputeOperation | None:
        """None once Compute Engine no longer keeps it."""
        response = await self.server.fetch(_zonal(self.project, self.zone, "operations", name))
        return None if response.status == 404 else self.server.parse(ComputeOperation, response)

    @property
    def _path(self) -> str:
        return _zonal(self.project, self.zone, "instanceGroupManagers", self.name)

    async def _post(self, verb: str, body: Json, request_id: str) -> ComputeOperation | RetryAfter | Refused:
        # Compute Engine ignores a repeat of this UUID, which must therefore differ between steps.
        step_id = uuid.uuid5(uuid.NAMESPACE_URL, f"{self._path}/{verb}#{request_id}")
        response = await self.server.write("POST", f"{self._path}/{verb}?requestId={step_id}", body)
        if not response.ok:
            return self.server.problem_from(response)
        if (operation := try_parse(ComputeOperation, response)) is None:
            message = f"{self.server.name} named no operation in its reply."
            raise ProviderError(RetryAfter(PoolCause.UNREACHABLE, message), maybe_written=True)
        return operation


async def instance_exists(server: Endpoint, project: str, zone: str, name: str) -> bool:
    response = await server.fetch(_zonal(project, zone, "instances", name))
    if not response.ok and response.status != 404:
        raise ProviderError(server.problem_from(response))
    return response.ok


def _zonal(project: str, zone: str, collection: str, name: str) -> str:
    parts = ("projects", project, "zones", zone, collection, name)
    return "/compute/v1/" + "/".join(quote(part, safe=":") for part in parts)
