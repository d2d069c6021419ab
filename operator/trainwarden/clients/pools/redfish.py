"""Bare-metal machines, powered off and on through their BMCs."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from yarl import URL

from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.api.pools import Redfish, RedfishMachine, SecretKey
from trainwarden.clients.pools.bmc import Bmc, System, is_bmc_root
from trainwarden.clients.pools.credentials import tls_context
from trainwarden.clients.pools.identification import identity_problem
from trainwarden.clients.pools.interface import Machine, PoolClient, PoolRequest, ProviderError, misconfigured
from trainwarden.clients.pools.transport import retry_after
from trainwarden.clients.secrets import Secrets
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import (
    UNANSWERED,
    Done,
    InProgress,
    Inventory,
    Outcome,
    Refused,
    RetryAfter,
)

_ACCEPTED = "accepted"  # the handle, unless the BMC names a task: then it is the task's path
_BUTTON = "PushPowerButton"
# The reset types that reach each goal, best first.
_RESET_TYPES = {
    "On": ("On", "ForceOn", _BUTTON),
    "GracefulShutdown": ("GracefulShutdown", _BUTTON),
    "ForceOff": ("ForceOff",),
}


@dataclass(slots=True)
class _Press:
    """Permission to press a power button once. The button toggles, so a second press could undo the first.

    It is pressed only when `handle` comes back, which shows that the caller has stored it. A later
    process then finds a handle that is not its own, and presses nothing.
    """

    request_id: str
    handle: str
    used: bool = False


class RedfishPool(PoolClient):
    def __init__(self, settings: Redfish, secrets: Secrets) -> None:
        self._settings = settings
        self._secrets = secrets
        self._presses: dict[str, _Press] = {}  # each node's latest

    async def _inspect(self, nodes: Sequence[Node]) -> Inventory:
        """Calls no BMC: they are slow, and there is one for every node."""
        machines = self._machines()
        for name in {machine.secret_name or self._settings.secret_name for machine in machines.values()}:
            await self._login(name)
        await tls_context(self._secrets, self._settings.ca)
        non_members = frozenset(node.name for node in nodes if node.name not in machines)
        return Inventory(len(nodes) - len(non_members), non_members=non_members)

    async def _check(self, machine: Machine) -> None:
        bmc = await self._connect(machine.node)
        system = await bmc.system()
        if problem := self._verify_identity(machine, bmc, system):
            raise ProviderError(problem)
        if system.power == "Off":
            text = f"{bmc.server.name} says that it is off, yet the node is running"
            raise ProviderError(bmc.server.problem(PoolCause.MISCONFIGURED, text))
        if system.power not in ("On", "Paused"):
            raise ProviderError(_unexpected_power_state(bmc, system))
        await self._choose_reset_type(bmc, system, "Off")

    async def _remove(self, machine: Machine, request: PoolRequest) -> Outcome:
        bmc = await self._connect(machine.node)
        system = await bmc.system()
        if problem := self._verify_identity(machine, bmc, system):
            # It was identified before it was shut down, and what its host told the BMC may be gone now.
            shut_down = _was_sent(request) and system.power in ("Off", "PoweringOff")
            if problem.cause == PoolCause.WRONG_MACHINE or not shut_down:
                raise ProviderError(problem)
        return await self._switch(machine.node, bmc, system, "Off", request)

    async def _power_on(self, machine: Machine, request: PoolRequest) -> Outcome:
        """Does not check the identity: starting the wrong machine loses nothing."""
        bmc = await self._connect(machine.node)
        return await self._switch(machine.node, bmc, await bmc.system(), "On", request)

    async def _switch(self, node: str, bmc: Bmc, system: System, goal: str, request: PoolRequest) -> Outcome:
        if system.power == goal:
            return Done()
        handle, waiting = request.handle, f"Waiting for {node} to power {goal.lower()}."
        if handle.startswith("/") and (failure := await bmc.task_failure(handle)):
            return bmc.server.failure(f"{bmc.server.name} could not power it {goal.lower()}", failure)
        press = self._presses.get(node)
        due = press if press and press.handle == handle and not press.used else None
        if (_was_sent(request) and not due) or system.power == f"Powering{goal}":
            if due:
                due.used = True
            return InProgress(handle or _ACCEPTED, waiting, 5)
        if system.power not in ("On", "Off", "Paused"):
            return _unexpected_power_state(bmc, system)

        reset_type = await self._choose_reset_type(bmc, system, goal)
        if reset_type == _BUTTON:
            if system.power == "Paused":  # there is no telling in which direction it would toggle
                return _unexpected_power_state(bmc, system)
            if not due:
                return InProgress(self._prepare_press(node, request), waiting, 1)
            return await _press(bmc, system, due, waiting)
        response = await bmc.reset(system, reset_type)
        if response.ok:
            return InProgress(bmc.task_path(response) or _ACCEPTED, waiting, retry_after(response, 5))
        if handle:  # many BMCs reject a reset while they carry out the one whose reply was lost
            raise ProviderError(bmc.server.problem_from(response))
        return bmc.server.problem_from(response)

    def _prepare_press(self, node: str, request: PoolRequest) -> str:
        if node not in self._presses or self._presses[node].request_id != request.id:
            self._presses[node] = _Press(request.id, f"button-{uuid.uuid4().hex}")
        return self._presses[node].handle

    async def _choose_reset_type(self, bmc: Bmc, system: System, goal: str) -> str:
        """Refuses to turn off what could not be turned on again."""
        supported = await bmc.reset_types(system)
        reset_type = _reset_type(bmc, supported, self._settings.power_off if goal == "Off" else "On")
        _reset_type(bmc, supported, "On")
        return reset_type

    def _verify_identity(self, machine: Machine, bmc: Bmc, system: System) -> Refused | None:
        others = [node for node in self._nodes if node.name != machine.node]
        return identity_problem(machine, bmc.entry, system, others, bmc.server.sanitize)

    def _machines(self) -> dict[str, RedfishMachine]:
        """Refuses a URL that was copied and not edited: it would turn off a machine that is working."""
        seen: dict[tuple[str | None, int | None], dict[str, str]] = {}
        for machine in self._settings.machines:
            try:
                url = URL(machine.url)
                systems = seen.setdefault((url.host, url.port), {})
            except ValueError:
                message = f"The `url` of {machine.node} in `pool.redfish.machines` is not a valid URL."
                raise misconfigured(message) from None
            path = "" if is_bmc_root(url) else url.path.rstrip("/")
            duplicates = (node for other, node in systems.items() if other == path or not (other and path))
            if duplicate := next(duplicates, None):
                message = (
                    f"{duplicate} and {machine.node} name the same system in `pool.redfish.machines`. "
                    "Give each the URL of its own."
                )
                raise misconfigured(message)
            systems[path] = machine.node
        return {machine.node: machine for machine in self._settings.machines}

    async def _login(self, secret_name: str) -> tuple[str, str]:
        username = await self._secrets.read(SecretKey(name=secret_name, key="username"))
        return username, await self._secrets.read(SecretKey(name=secret_name, key="password"))

    async def _connect(self, node: str) -> Bmc:
        settings = self._settings
        if (entry := self._machines().get(node)) is None:
            message = f"Node {node} has no entry in `pool.redfish.machines`. Add it with its BMC's URL."
            raise ProviderError(Refused(PoolCause.NOT_A_MEMBER, message))
        username, password = await self._login(entry.secret_name or settings.secret_name)
        tls = None if settings.insecure_skip_verify else await tls_context(self._secrets, settings.ca)
        return Bmc(entry, username, password, tls)


def _was_sent(request: PoolRequest) -> bool:
    return request.handle not in ("", UNANSWERED)


def _reset_type(bmc: Bmc, supported: Sequence[str] | None, wanted: str) -> str:
    if supported is None:
        return wanted
    if reset_type := next((each for each in _RESET_TYPES[wanted] if each in supported), None):
        return reset_type
    offered = bmc.server.sanitize(", ".join(supported)) or "none"
    fix = "Use" if wanted == "On" else "Set `pool.redfish.powerOff`, or use"
    message = f"{bmc.server.name} does not offer {wanted} (it offers {offered}). {fix} a webhook."
    raise misconfigured(message)


async def _press(bmc: Bmc, system: System, press: _Press, waiting: str) -> Outcome:
    press.used = True
    try:
        response = await bmc.reset(system, _BUTTON)
    except ProviderError as error:
        press.used = error.maybe_written
        raise
    if response.ok:
        return InProgress(bmc.task_path(response) or press.handle, waiting, retry_after(response, 5))
    press.used = False
    return bmc.server.problem_from(response)


def _unexpected_power_state(bmc: Bmc, system: System) -> RetryAfter:
    state = bmc.server.sanitize(system.power or "unknown")
    return RetryAfter(PoolCause.BUSY, f"{bmc.server.name} reports the power state {state}.", 5)
