"""Runs the checks, and renders their results."""

import asyncio
from collections.abc import Callable

from rich.console import RenderableType

from trainwarden.api.base import Model
from trainwarden.cli.plugin.doctor import control_plane, fleet, rbac, tracer
from trainwarden.cli.plugin.doctor.results import Result, Results
from trainwarden.cli.plugin.session import Session
from trainwarden.cli.plugin.terminal import BAD, DIM, GOOD, WARN, Cell, table, text
from trainwarden.clients.kube import ApiError
from trainwarden.sdk.connection import describe_error

_STYLES = {"Passed": GOOD, "Warning": WARN, "Failed": BAD, "Skipped": DIM}
_CHECKS = {
    "CRDs": control_plane.check_crds,
    "Operator": control_plane.check_operator,
    "Operator RBAC": rbac.check_operator,
    "Namespace": control_plane.check_namespace,
    "Your RBAC": rbac.check_user,
    "Nodes": fleet.check_nodes,
    "Exporters": fleet.check_exporters,
    "Collectors": fleet.check_collectors,
    "Tracer": tracer.check_tracer,
}


class Check(Model):
    name: str
    result: Result
    finding: str
    fix: str | None = None


class DoctorReport(Model):
    checks: list[Check]

    @property
    def failed(self) -> bool:
        return any(check.result == "Failed" for check in self.checks)


async def gather(session: Session) -> DoctorReport:
    first = DoctorReport(checks=await _run(session, "Cluster", control_plane.check_version))
    if first.failed:
        return first
    rest = await asyncio.gather(*(_run(session, name, check) for name, check in _CHECKS.items()))
    return DoctorReport(checks=first.checks + [check for checks in rest for check in checks])


async def _run(session: Session, name: str, check: Callable[[Session], Results]) -> list[Check]:
    checks = []
    try:
        async for result, message, fix in check(session):
            checks.append(Check(name=name, result=result, finding=message, fix=fix))
    except ApiError as error:
        why = describe_error(error)
        if error.status == 404:
            checks.append(Check(name=name, result="Skipped", finding="It needs the CRDs."))
        elif error.status == 403:
            checks.append(Check(name=name, result="Skipped", finding=f"Not checked: {why}."))
        else:
            fix = "Check the address and the login with: kubectl cluster-info"
            checks.append(Check(name=name, result="Failed", finding=why, fix=fix))
    return checks


def view(report: DoctorReport) -> RenderableType:
    rows: list[list[Cell]] = []
    for check in report.checks:
        rows.append([text(check.result, _STYLES[check.result]), check.name, check.finding])
        if check.fix:
            rows.append(["", "", text(f"Fix: {check.fix}", "bold")])
    return table(["RESULT", "CHECK", "FINDING"], rows, prose=True)
