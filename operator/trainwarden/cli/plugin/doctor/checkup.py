"""Runs the examinations, and shows what they found."""

import asyncio
from collections.abc import Callable

from rich.console import Group, RenderableType

from trainwarden.api.base import Model
from trainwarden.cli.plugin.doctor.control import (
    examine_definitions,
    examine_namespace,
    examine_operator,
    examine_version,
)
from trainwarden.cli.plugin.doctor.fleet import examine_collectors, examine_exporters, examine_nodes
from trainwarden.cli.plugin.doctor.outcomes import Outcomes, Result
from trainwarden.cli.plugin.doctor.rights import examine_operator_rights, examine_user_rights
from trainwarden.cli.plugin.session import Session, reason_of
from trainwarden.cli.plugin.terminal import BAD, GOOD, QUIET, WARY, Cell, table, text
from trainwarden.clients.kube import ApiError

_STYLES = {"Passed": GOOD, "Warning": WARY, "Failed": BAD, "Skipped": QUIET}


class Check(Model):
    name: str
    result: Result
    finding: str
    fix: str | None = None


class Checkup(Model):
    checks: list[Check]

    @property
    def failed(self) -> bool:
        return any(check.result == "Failed" for check in self.checks)


async def gather(session: Session) -> Checkup:
    async def examine(name: str, examination: Callable[[Session], Outcomes]) -> list[Check]:
        checks = []
        try:
            async for result, finding, fix in examination(session):
                checks.append(Check(name=name, result=result, finding=finding, fix=fix))
        except ApiError as error:
            if error.status == 404:
                checks.append(Check(name=name, result="Skipped", finding="It needs the CRDs."))
            elif error.status == 403:
                checks.append(Check(name=name, result="Skipped", finding=f"Not checked: {reason_of(error)}."))
            else:
                fix = "Check the address and the login with: kubectl cluster-info"
                checks.append(Check(name=name, result="Failed", finding=reason_of(error), fix=fix))
        return checks

    first = Checkup(checks=await examine("Cluster", examine_version))
    if first.failed:
        return first
    rest = await asyncio.gather(
        examine("CRDs", examine_definitions),
        examine("Operator", examine_operator),
        examine("Operator RBAC", examine_operator_rights),
        examine("Namespace", examine_namespace),
        examine("Your RBAC", examine_user_rights),
        examine("Nodes", examine_nodes),
        examine("Exporters", examine_exporters),
        examine("Collectors", examine_collectors),
    )
    return Checkup(checks=first.checks + [check for checks in rest for check in checks])


def view(checkup: Checkup) -> RenderableType:
    rows: list[list[Cell]] = []
    for check in checkup.checks:
        rows.append([text(check.result, _STYLES[check.result]), check.name, check.finding])
        if check.fix:
            rows.append(["", "", text(f"Fix: {check.fix}", "bold")])
    return Group(table(["RESULT", "CHECK", "FINDING"], rows, prose=True))
