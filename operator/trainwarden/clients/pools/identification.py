"""Whether the system behind a BMC's URL is the machine that a Node runs on."""

from collections.abc import Callable, Sequence
from uuid import UUID

from trainwarden.api.base import printable
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.api.pools import RedfishMachine
from trainwarden.clients.pools.bmc import System
from trainwarden.clients.pools.interface import Machine
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import Refused

# What firmware holds when nobody has filled it in.
_PLACEHOLDER_UUIDS = (
    UUID("03000200-0400-0500-0006-000700080009").bytes,  # AMI
    UUID("12345678-1234-5678-90ab-cddeefaabbcc").bytes,
    UUID("4c4c4544-0000-2010-8020-80c04f202020").bytes,  # Dell, without a service tag
)
_PLACEHOLDER_SERIALS = (
    "0123456789",
    "1234567890",
    "123456789",
    "default string",
    "n/a",
    "na",
    "none",
    "not specified",
    "system serial number",
    "to be filled by o.e.m.",
    "unknown",
)
_FIX = "Correct its `url` in `pool.redfish.machines`"


def identity_problem(
    machine: Machine,
    entry: RedfishMachine,
    system: System,
    others: Sequence[Node],
    sanitize: Callable[[str], str],
) -> Refused | None:
    """Why the system may not be turned off as `machine`. `others` are the pool's other nodes."""

    def show(value: str | None) -> str:
        return printable(sanitize(value or ""), 40) or "none"

    def wrong_machine(field: str, found: str | None, conflict: str, fix: str = "") -> Refused:
        message = f"The BMC of {machine.node} has the {field} {show(found)}, {conflict}. {_FIX}{fix}."
        return Refused(PoolCause.WRONG_MACHINE, message)

    reported, own = _byte_orders(system.uuid), _byte_orders(machine.system_uuid)
    other_node = next((node.name for node in others if reported & _byte_orders(node.system_uuid)), None)
    mismatch = f"but the Node has {show(machine.system_uuid)}"
    if other_node and not reported & own:
        return wrong_machine("UUID", system.uuid, f"which is {other_node}'s, {mismatch}")
    if other_node:  # a UUID that two nodes have is a placeholder too
        reported = frozenset()

    serial, stated, stated_serial = (
        _serial(system.serial_number),
        _byte_orders(entry.uuid),
        _serial(entry.serial_number),
    )
    if reported and stated and not reported & stated:
        return wrong_machine("UUID", system.uuid, f"but its entry has {show(entry.uuid)}", ", or its `uuid`")
    if serial and stated_serial and serial != stated_serial:
        conflict = f"but its entry has {show(entry.serial_number)}"
        return wrong_machine("serial number", system.serial_number, conflict, ", or its `serialNumber`")
    if reported & (own | stated) or (serial and serial == stated_serial):
        return None
    if reported and own:
        return wrong_machine(
            "UUID", system.uuid, mismatch, ". Only if that is the right machine, set its `uuid`"
        )

    named = [name for name in (machine.node, *(node.name for node in others)) if _is_named(system, name)]
    if named == [machine.node]:
        return None
    if named and machine.node not in named:
        return wrong_machine("host name", system.host_name, "which is another node's")
    if reported:
        fix = f"add `uuid: {show(system.uuid)}` to its entry"
    elif serial:
        fix = f'add `serialNumber: "{show(system.serial_number)}"` to its entry'
    else:
        fix = "set the system's HostName to the node's name, or use a webhook"
    return Refused(
        PoolCause.MISCONFIGURED,
        f"Nothing shows that the `url` of {machine.node} in `pool.redfish.machines` is its own: "
        f"{'the Node' if reported else 'the BMC'} has no UUID of its own. Make sure that it is, then {fix}.",
    )


def _byte_orders(text: str | None) -> frozenset[bytes]:
    """A UUID in every byte order that is in use; empty if it identifies nothing.

    SMBIOS 2.6 reversed the first three fields, and IPMI reverses all sixteen bytes. Firmware and
    kernels disagree on which applies.
    """
    try:
        value = UUID((text or "").strip())
    except ValueError:
        return frozenset()
    orders = frozenset(order[::step] for order in (value.bytes, value.bytes_le) for step in (1, -1))
    is_placeholder = len(set(value.bytes)) == 1 or not orders.isdisjoint(_PLACEHOLDER_UUIDS)
    return frozenset() if is_placeholder else orders


def _serial(text: str | None) -> str:
    serial = (text or "").strip().lower()
    return "" if len(set(serial)) == 1 or serial in _PLACEHOLDER_SERIALS else serial


def _is_named(system: System, node: str) -> bool:
    """Either name may lack the domain."""
    host = (system.host_name or "").strip().rstrip(".").lower()
    if host.partition(".")[0] in ("", "localhost"):
        return False
    return host in (node, node.partition(".")[0]) or host.partition(".")[0] == node
