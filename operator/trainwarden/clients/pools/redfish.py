"""Bare-metal machines, powered off and on through their BMCs."""

import base64
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field
from yarl import URL

from trainwarden.api.base import Model
from trainwarden.api.cluster import Node
from trainwarden.api.pool_replies import (
    UNANSWERED,
    Cause,
    Done,
    InProgress,
    Inventory,
    Outcome,
    Refused,
    RetryAfter,
)
from trainwarden.api.pools import Redfish, RedfishMachine, SecretKey
from trainwarden.clients.pools.credentials import obtain, trust
from trainwarden.clients.pools.interface import MAX_HANDLE, Machine, Pool, Request, Setback
from trainwarden.clients.pools.transport import Complaint, Reply, Server
from trainwarden.clients.secrets import Secrets

_SYSTEMS = "/redfish/v1/Systems"
_ACCEPTED = "accepted"  # the handle, unless the BMC names a task: then it is the task's path
_FIXES = {
    Cause.PERMISSION: "Check the Secret's username and password, and that the account may control power.",
    Cause.MISCONFIGURED: "Check this machine's `url` in `pool.redfish.machines`.",
    Cause.UNREACHABLE: "Check that the operator's pod can reach the management network.",
    Cause.FAILED: "See the BMC's event log.",
}


class _Link(Model):
    path: Annotated[str, Field(alias="@odata.id")]


class _Collection(Model):
    members: Annotated[list[_Link], Field(alias="Members")]
    next_page: Annotated[str, Field(alias="Members@odata.nextLink")] = ""


class _Reset(Model):
    target: str
    allowed: Annotated[list[str] | None, Field(alias="ResetType@Redfish.AllowableValues")] = None


class _Actions(Model):
    reset: Annotated[_Reset | None, Field(alias="#ComputerSystem.Reset")] = None


class _System(Model):
    power: Annotated[str | None, Field(alias="PowerState")]
    actions: Annotated[_Actions, Field(alias="Actions")] = _Actions()


class _Message(Model):
    text: Annotated[str, Field(alias="Message")] = ""


class _Task(Model):
    state: Annotated[str, Field(alias="TaskState")]
    messages: Annotated[tuple[_Message, ...], Field(alias="Messages")] = ()


class _Error(Model):
    message: str = ""
    details: Annotated[tuple[_Message, ...], Field(alias="@Message.ExtendedInfo")] = ()


class _ErrorReply(Model):
    error: _Error


class RedfishPool(Pool):
    def __init__(self, settings: Redfish, secrets: Secrets) -> None:
        self._settings = settings
        self._secrets = secrets

    async def _inspect(self, nodes: Sequence[Node]) -> Inventory:
        """Asks no BMC: they are slow, and there is one for every node."""
        machines = self._machines()
        for name in {machine.secret_name or self._settings.secret_name for machine in machines.values()}:
            await self._login(name)
        await trust(self._secrets, self._settings.ca)
        strangers = frozenset(node.name for node in nodes if node.name not in machines)
        return Inventory(len(nodes) - len(strangers), strangers=strangers)

    async def _remove(self, machine: Machine, request: Request) -> Outcome:
        return await self._switch(machine.node, "Off", self._settings.power_off, request.handle)

    async def _power_on(self, machine: Machine, request: Request) -> Outcome:
        return await self._switch(machine.node, "On", "On", request.handle)

    async def _switch(self, node: str, goal: str, reset_type: str, handle: str) -> Outcome:
        if (machine := self._machines().get(node)) is None:
            message = f"Node {node} has no entry in `pool.redfish.machines`. Add it with its BMC's URL."
            raise Setback(Refused(Cause.NOT_A_MEMBER, message))
        bmc = await self._connect(machine)
        system = await bmc.read(_System, await _system_link(bmc))
        if system.power == goal:
            return Done()
        waiting = f"Waiting for {node} to power {goal.lower()}."
        if handle.startswith("/") and (failure := await _task_failure(bmc, handle)):
            return bmc.failure(f"{bmc.name} could not power it {goal.lower()}", failure)
        if handle not in ("", UNANSWERED) or system.power == f"Powering{goal}":
            return InProgress(handle or _ACCEPTED, waiting, 5)
        if system.power not in ("On", "Off", "Paused"):
            state = bmc.quote(system.power or "unknown")
            return RetryAfter(Cause.BUSY, f"{bmc.name} reports the power state {state}.", 5)

        reset = system.actions.reset
        if reset is None or (reset.allowed and reset_type not in reset.allowed):
            offered = bmc.quote(", ".join(reset.allowed or ())) if reset else "none"
            fix = "Set `pool.redfish.powerOff`, or use" if goal == "Off" else "Use"
            return Refused(
                Cause.MISCONFIGURED,
                f"{bmc.name} does not offer {reset_type} (it offers {offered}). {fix} a webhook.",
            )
        reply = await bmc.write("POST", reset.target, {"ResetType": reset_type})
        if reply.ok:
            return InProgress(_task_path(bmc, reply) or _ACCEPTED, waiting, reply.wait(5))
        if handle:  # many BMCs reject a reset while they carry out the one whose reply was lost
            raise Setback(bmc.explain(reply))
        return bmc.explain(reply)

    def _machines(self) -> dict[str, RedfishMachine]:
        """Refuses a URL that was copied and not edited: it would turn off a machine that is working."""
        seen: dict[tuple[str | None, int | None], dict[str, str]] = {}
        for machine in self._settings.machines:
            try:
                url = URL(machine.url)
                systems = seen.setdefault((url.host, url.port), {})
            except ValueError:
                message = f"The `url` of {machine.node} in `pool.redfish.machines` is not a valid URL."
                raise Setback(Refused(Cause.MISCONFIGURED, message)) from None
            path = "" if _is_bare(url) else url.path.rstrip("/")
            twins = (node for other, node in systems.items() if other == path or not (other and path))
            if twin := next(twins, None):
                message = (
                    f"{twin} and {machine.node} name the same system in `pool.redfish.machines`. "
                    "Give each the URL of its own."
                )
                raise Setback(Refused(Cause.MISCONFIGURED, message))
            systems[path] = machine.node
        return {machine.node: machine for machine in self._settings.machines}

    async def _login(self, secret_name: str) -> tuple[str, str]:
        username = await obtain(self._secrets.read(SecretKey(name=secret_name, key="username")))
        return username, await obtain(self._secrets.read(SecretKey(name=secret_name, key="password")))

    async def _connect(self, machine: RedfishMachine) -> Server:
        settings = self._settings
        username, password = await self._login(machine.secret_name or settings.secret_name)
        basic = base64.b64encode(f"{username}:{password}".encode()).decode()
        return Server(
            f"The BMC of {machine.node}",
            machine.url,
            _FIXES,
            headers={"Authorization": f"Basic {basic}", "OData-Version": "4.0"},
            secrets=[password, basic],
            tls=False if settings.insecure_skip_verify else await trust(self._secrets, settings.ca),
            complaint=_complaint,
        )


def _is_bare(url: URL) -> bool:
    return url.path.rstrip("/") in ("", "/redfish/v1", _SYSTEMS)


async def _system_link(bmc: Server) -> str:
    if not _is_bare(URL(bmc.url)):
        return ""
    systems = await bmc.read(_Collection, _SYSTEMS)
    if len(systems.members) != 1 or systems.next_page:
        found = bmc.quote(", ".join(member.path for member in systems.members)) or "none"
        text = f"{bmc.name} does not manage exactly one system (it has {found})"
        raise Setback(bmc.answer(Cause.MISCONFIGURED, text))
    return systems.members[0].path


def _task_path(bmc: Server, reply: Reply) -> str:
    link = reply.headers.get("Location") if reply.status == 202 else None
    url = bmc.resolve(link) if link else None
    return url.raw_path if url and len(url.raw_path) <= MAX_HANDLE else ""


async def _task_failure(bmc: Server, path: str) -> Complaint | None:
    task = (await bmc.ask(path)).parsed(_Task)
    if task is None or task.state not in ("Exception", "Killed", "Cancelled"):
        return None
    return Complaint(" ".join(message.text for message in task.messages))


def _complaint(reply: Reply) -> Complaint:
    if (parsed := reply.parsed(_ErrorReply)) is None:
        return Complaint("")
    return Complaint(" ".join(filter(None, (d.text for d in parsed.error.details))) or parsed.error.message)
