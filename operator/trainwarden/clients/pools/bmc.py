"""The parts of Redfish that power control needs, with the quirks of real BMCs."""

import ssl
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field
from yarl import URL

from trainwarden.api.base import Model
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.api.pools import RedfishMachine
from trainwarden.clients.http import HttpResponse, basic_credentials
from trainwarden.clients.pools.interface import MAX_HANDLE, ProviderError
from trainwarden.clients.pools.transport import Endpoint, ServerError, nested, try_parse

_SYSTEMS = "/redfish/v1/Systems"
_FIXES = {
    PoolCause.PERMISSION: "Check the Secret's username and password, and that the account may control power.",
    PoolCause.MISCONFIGURED: "Check this machine's `url` in `pool.redfish.machines`.",
    PoolCause.UNREACHABLE: "Check that the operator's pod can reach the management network.",
    PoolCause.FAILED: "See the BMC's event log.",
}


class _Link(Model):
    path: Annotated[str, Field(alias="@odata.id")]


class _Collection(Model):
    members: Annotated[list[_Link], Field(alias="Members")]
    next_page: Annotated[str | None, Field(alias="Members@odata.nextLink")] = None


class _Reset(Model):
    target: str
    allowed: Annotated[list[str] | None, Field(alias="ResetType@Redfish.AllowableValues")] = None
    info: Annotated[str | None, Field(alias="@Redfish.ActionInfo")] = None


class System(Model):
    power: Annotated[str | None, Field(alias="PowerState")]
    reset: Annotated[_Reset | None, nested("Actions", "#ComputerSystem.Reset")] = None
    uuid: Annotated[str | None, Field(alias="UUID")] = None
    serial_number: Annotated[str | None, Field(alias="SerialNumber")] = None
    host_name: Annotated[str | None, Field(alias="HostName")] = None


class _Parameter(Model):
    name: Annotated[str, Field(alias="Name")]
    allowed: Annotated[list[str] | None, Field(alias="AllowableValues")] = None


class _ActionInfo(Model):
    parameters: Annotated[tuple[_Parameter, ...], Field(alias="Parameters")] = ()


class _Message(Model):
    text: Annotated[str, Field(alias="Message")] = ""
    # iLO 4 sends only an ID, under either name.
    id: Annotated[str, Field(alias="MessageId")] = ""
    old_id: Annotated[str, Field(alias="MessageID")] = ""


class _Task(Model):
    state: Annotated[str, Field(alias="TaskState")]
    messages: Annotated[tuple[_Message, ...], Field(alias="Messages")] = ()


class _Error(Model):
    message: Annotated[str, nested("error", "message")] = ""
    details: Annotated[tuple[_Message, ...] | _Message, nested("error", "@Message.ExtendedInfo")] = ()


class Bmc:
    def __init__(
        self, entry: RedfishMachine, username: str, password: str, tls: ssl.SSLContext | None
    ) -> None:
        basic = basic_credentials(username, password)
        self.entry = entry
        self.server = Endpoint(
            f"The BMC of {entry.node}",
            entry.url,
            _FIXES,
            headers={"Authorization": f"Basic {basic}", "OData-Version": "4.0"},
            secrets=[password, basic],
            tls=tls,
            parse_error=_parse_error,
        )

    async def system(self) -> System:
        link = await self._only_system() if is_bmc_root(URL(self.entry.url)) else ""
        return self.server.parse(System, await self._get(link))

    async def reset_types(self, system: System) -> list[str] | None:
        """The system's reset types; None if it can be reset but does not say how."""
        if (reset := system.reset) is None:
            return []
        if reset.allowed or not reset.info:
            return reset.allowed or None
        info = try_parse(_ActionInfo, await self._get(reset.info)) or _ActionInfo()
        return next((each.allowed for each in info.parameters if each.name == "ResetType"), None) or None

    async def reset(self, system: System, reset_type: str) -> HttpResponse:
        assert system.reset, "`reset_types` is empty for such a system"
        return await self.server.write("POST", system.reset.target, {"ResetType": reset_type})

    def task_path(self, response: HttpResponse) -> str:
        link = response.headers.get("Location") if response.status == 202 else None
        url = self.server.resolve(link) if link else None
        return url.raw_path if url and len(url.raw_path) <= MAX_HANDLE else ""

    async def task_failure(self, path: str) -> ServerError | None:
        task = try_parse(_Task, await self._get(path))
        if task is None or task.state not in ("Exception", "Killed", "Cancelled"):
            return None
        return ServerError(_join(task.messages))

    async def _only_system(self) -> str:
        server = self.server
        systems = server.parse(_Collection, await self._get(_SYSTEMS))
        if len(systems.members) != 1 or systems.next_page:
            found = server.sanitize(", ".join(member.path for member in systems.members)) or "none"
            text = f"{server.name} does not manage exactly one system (it has {found})"
            raise ProviderError(server.problem(PoolCause.MISCONFIGURED, text))
        return systems.members[0].path

    async def _get(self, link: str) -> HttpResponse:
        """iLO 4 redirects a path to itself with a slash at the end. Only that redirect is followed."""
        response = await self.server.fetch(link)
        if 300 <= response.status < 400 and (url := self.server.resolve(link)):
            with_slash = f"{url.raw_path}/"
            if _path_of(response.headers.get("Location", "")).lower() == with_slash.lower():
                return await self.server.fetch(with_slash)
        return response


def is_bmc_root(url: URL) -> bool:
    """Whether it names a BMC, and none of its systems."""
    return url.path.rstrip("/").lower() in ("", "/redfish/v1", _SYSTEMS.lower())


def _path_of(link: str) -> str:
    try:
        return urlsplit(link).path
    except ValueError:
        return ""


def _join(messages: tuple[_Message, ...]) -> str:
    return " ".join(filter(None, (each.text or each.id or each.old_id for each in messages)))


def _parse_error(response: HttpResponse) -> ServerError:
    error = try_parse(_Error, response) or _Error()
    details = error.details if isinstance(error.details, tuple) else (error.details,)
    return ServerError(_join(details) or error.message)
