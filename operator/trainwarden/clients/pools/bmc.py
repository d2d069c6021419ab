"""The parts of Redfish that power control needs, as BMCs really speak it."""

import base64
import ssl
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field
from yarl import URL

from trainwarden.api.base import Model
from trainwarden.api.pools import RedfishMachine
from trainwarden.clients.pools.interface import MAX_HANDLE, ProviderError
from trainwarden.clients.pools.transport import Endpoint, Reply, ServerError
from trainwarden.model.pool_replies import PoolCause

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


class _Actions(Model):
    reset: Annotated[_Reset | None, Field(alias="#ComputerSystem.Reset")] = None


class System(Model):
    power: Annotated[str | None, Field(alias="PowerState")]
    actions: Annotated[_Actions, Field(alias="Actions")] = _Actions()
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
    message: str = ""
    details: Annotated[tuple[_Message, ...] | _Message, Field(alias="@Message.ExtendedInfo")] = ()


class _ErrorReply(Model):
    error: _Error


class Bmc:
    def __init__(
        self, entry: RedfishMachine, username: str, password: str, tls: ssl.SSLContext | bool
    ) -> None:
        basic = base64.b64encode(f"{username}:{password}".encode()).decode()
        self.entry = entry
        self.server = Endpoint(
            f"The BMC of {entry.node}",
            entry.url,
            _FIXES,
            headers={"Authorization": f"Basic {basic}", "OData-Version": "4.0"},
            secrets=[password, basic],
            tls=tls,
            complaint=_complaint,
        )

    async def system(self) -> System:
        link = await self._only_system() if is_bare(URL(self.entry.url)) else ""
        return self.server.understand(System, await self._get(link))

    async def offers(self, system: System) -> list[str] | None:
        """The system's reset types; None if it can be reset but does not say how."""
        if (reset := system.actions.reset) is None:
            return []
        if reset.allowed or not reset.info:
            return reset.allowed or None
        info = (await self._get(reset.info)).parsed(_ActionInfo) or _ActionInfo()
        return next((each.allowed for each in info.parameters if each.name == "ResetType"), None) or None

    async def reset(self, system: System, reset_type: str) -> Reply:
        assert system.actions.reset, "`offers` is empty for such a system"
        return await self.server.write("POST", system.actions.reset.target, {"ResetType": reset_type})

    def task_path(self, reply: Reply) -> str:
        link = reply.headers.get("Location") if reply.status == 202 else None
        url = self.server.resolve(link) if link else None
        return url.raw_path if url and len(url.raw_path) <= MAX_HANDLE else ""

    async def task_failure(self, path: str) -> ServerError | None:
        task = (await self._get(path)).parsed(_Task)
        if task is None or task.state not in ("Exception", "Killed", "Cancelled"):
            return None
        return ServerError(_words(task.messages))

    async def _only_system(self) -> str:
        server = self.server
        systems = server.understand(_Collection, await self._get(_SYSTEMS))
        if len(systems.members) != 1 or systems.next_page:
            found = server.quote(", ".join(member.path for member in systems.members)) or "none"
            text = f"{server.name} does not manage exactly one system (it has {found})"
            raise ProviderError(server.answer(PoolCause.MISCONFIGURED, text))
        return systems.members[0].path

    async def _get(self, link: str) -> Reply:
        """iLO 4 redirects a path to itself with a slash at the end. That is asked of the same server."""
        reply = await self.server.ask(link)
        if 300 <= reply.status < 400 and (url := self.server.resolve(link)):
            with_slash = f"{url.raw_path}/"
            if _path_of(reply.headers.get("Location", "")).lower() == with_slash.lower():
                return await self.server.ask(with_slash)
        return reply


def is_bare(url: URL) -> bool:
    """Whether it names a BMC, and none of its systems."""
    return url.path.rstrip("/").lower() in ("", "/redfish/v1", _SYSTEMS.lower())


def _path_of(link: str) -> str:
    try:
        return urlsplit(link).path
    except ValueError:
        return ""


def _words(messages: tuple[_Message, ...]) -> str:
    return " ".join(filter(None, (each.text or each.id or each.old_id for each in messages)))


def _complaint(reply: Reply) -> ServerError:
    if (parsed := reply.parsed(_ErrorReply)) is None:
        return ServerError("")
    details = parsed.error.details
    return ServerError(_words(details if isinstance(details, tuple) else (details,)) or parsed.error.message)
