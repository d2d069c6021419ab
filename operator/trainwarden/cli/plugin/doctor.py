"""`doctor`: checks an installation from its CRDs to its exporters, and names the fix for each fault."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Literal

from rich.console import Group, RenderableType

from trainwarden.api import gpumonitor, trainingjob
from trainwarden.api.base import Json, Model, format_duration, parse_time
from trainwarden.api.cluster import Node
from trainwarden.api.gpumonitor import NodeState, parse_monitor
from trainwarden.api.job_status import Phase
from trainwarden.api.names import GPU_MONITORS, GROUP, LEASES, NODES, VERSION, Kind
from trainwarden.api.vendors import Vendor, vendor_of
from trainwarden.cli.plugin import installation
from trainwarden.cli.plugin.installation import NAME
from trainwarden.cli.plugin.session import Session, reason_of
from trainwarden.cli.plugin.terminal import BAD, GOOD, QUIET, WARY, Cell, table, text
from trainwarden.clients.kube import ApiError
from trainwarden.decisions.placement.hardware import stated_models
from trainwarden.decisions.scheduling import has_labels
from trainwarden.protocol import layout, state

_DEFINITIONS = Kind(
    "apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition", namespaced=False
)
_OLDEST_KUBERNETES = (1, 29)
_LEASE_OLD_SECONDS = 60  # generous, since it is judged by this machine's clock
_INSTALL = f"helm upgrade --install {NAME} charts/{NAME} --namespace {NAME} --create-namespace"

# As `kubectl auth can-i` takes them: verbs, then RESOURCE[.GROUP][/SUBRESOURCE].
_CLUSTER_NEEDS = (
    ("list watch", f"gpumonitors.{GROUP} nodes pods"),
    ("update", f"gpumonitors.{GROUP}/status"),
    ("create", "events pods/eviction"),
    ("patch", "nodes"),
)
_JOB_NEEDS = (
    ("list watch", f"trainingjobs.{GROUP} events"),
    ("update", f"trainingjobs.{GROUP}/status"),
    ("get list watch create", "jobs.batch services persistentvolumeclaims"),
    ("patch delete", "pods jobs.batch"),
    ("delete", "services"),
    ("get", "pods pods/log"),
)
OPERATOR_NEEDS = (*_CLUSTER_NEEDS, *_JOB_NEEDS)
USER_NEEDS = (
    ("get list create patch", f"trainingjobs.{GROUP}"),
    ("list patch", "pods"),
    ("get", "pods/log pods/proxy"),
)
# Labels that say a GPU is fitted, whether or not a device plugin offers it.
_FITTED_LABELS = (
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/amd-gpu",
    "cloud.google.com/gke-accelerator",
)

Result = Literal["Passed", "Warning", "Failed", "Skipped"]
_STYLES = {"Passed": GOOD, "Warning": WARY, "Failed": BAD, "Skipped": QUIET}
Outcomes = AsyncIterator[tuple[Result, str, str | None]]  # with the finding and the fix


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

    first = Checkup(checks=await examine("Cluster", _version))
    if first.failed:
        return first
    rest = await asyncio.gather(
        examine("CRDs", _definitions),
        examine("Operator", _operator),
        examine("Operator RBAC", _operator_rights),
        examine("Namespace", _namespace),
        examine("Your RBAC", _user_rights),
        examine("Nodes", _nodes),
        examine("Exporters", _exporters),
        examine("Collectors", _collectors),
    )
    return Checkup(checks=first.checks + [check for checks in rest for check in checks])


def view(checkup: Checkup) -> RenderableType:
    rows: list[list[Cell]] = []
    for check in checkup.checks:
        rows.append([text(check.result, _STYLES[check.result]), check.name, check.finding])
        if check.fix:
            rows.append(["", "", text(f"Fix: {check.fix}", "bold")])
    return Group(table(["RESULT", "CHECK", "FINDING"], rows, prose=True))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


async def _version(session: Session) -> Outcomes:
    version = await session.kube.request("GET", "/version")
    if (int(version["major"]), int(version["minor"].rstrip("+"))) < _OLDEST_KUBERNETES:
        fix = "Upgrade to 1.29 or later: the collector runs as a native sidecar."
        yield "Failed", f"Kubernetes {version['gitVersion']} is too old.", fix
    else:
        yield "Passed", f"Kubernetes {version['gitVersion']} answers.", None


async def _definitions(session: Session) -> Outcomes:
    try:
        served = (await session.kube.request("GET", f"/apis/{GROUP}/{VERSION}"))["resources"]
    except ApiError as error:
        if error.status != 404:
            raise
        served = []
    ours = {each["spec"]["names"]["kind"]: each for each in (trainingjob.DEFINITION, gpumonitor.DEFINITION)}
    if missing := [kind for kind in ours if kind not in {each["kind"] for each in served}]:
        yield "Failed", f"Not installed: {_some(missing)}.", _INSTALL
        return
    yield "Passed", f"{' and '.join(ours)} are served.", None
    for kind, wanted in ours.items():
        found = await session.kube.get(_DEFINITIONS, ("", wanted["metadata"]["name"])) or wanted
        if lacking := sorted(_fields(wanted) - _fields(found)):
            fix = "Upgrade the chart, or run: kubectl apply --server-side -f crds/"
            yield "Warning", f"The {kind} CRD is older than this plugin. It lacks {_some(lacking)}.", fix


def _fields(definition: Json) -> set[str]:
    def below(schema: Json, path: str) -> set[str]:
        inner = schema.get("items", schema).get("properties", {})
        return {path[1:]}.union(*(below(field, f"{path}.{name}") for name, field in inner.items()))

    versions = [each for each in definition["spec"]["versions"] if each["name"] == VERSION]
    return below(versions[0]["schema"]["openAPIV3Schema"], "")


async def _operator(session: Session) -> Outcomes:
    namespace = await installation.namespace_of(session)
    pods = await installation.pods_in(session, namespace)
    for pod in pods:
        if not any(container.running for container in pod.containers):
            why = pod.unschedulable or ", ".join(each.reason for each in pod.containers) or pod.phase
            fix = f"See why with: kubectl describe pod --namespace {namespace} {pod.meta.name}"
            yield "Failed", f"Pod {pod.meta.name} is not running: {why}", fix
    lease = ((await session.kube.get(LEASES, (namespace, NAME))) or {}).get("spec", {})
    silence = time.time() - parse_time(lease["renewTime"]) if lease.get("renewTime") else None
    if silence is not None and silence < _LEASE_OLD_SECONDS:
        leader = lease["holderIdentity"].rpartition("_")[0]
        yield "Passed", f"{leader} leads, in namespace {namespace}.", None
    else:
        since = "" if silence is None else f" for {format_duration(silence)}"
        fix = f"Read: kubectl logs --namespace {namespace} deployment/{NAME}" if pods else _INSTALL
        yield "Failed", f"No operator has led{since}, so nothing is started or watched.", fix


async def _lacking(
    session: Session, needs: Sequence[tuple[str, str]], namespace: str, who: Json
) -> list[str]:
    async def allowed(verb: str, target: str) -> bool:
        whole, _, subresource = target.partition("/")
        resource, _, group = whole.partition(".")
        what = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        path = f"/apis/authorization.k8s.io/v1/{'' if who else 'self'}subjectaccessreviews"
        review = {"spec": {**who, "resourceAttributes": {**what, "namespace": namespace}}}
        return bool((await session.kube.request("POST", path, review))["status"]["allowed"])

    pairs = [(verb, each) for verbs, targets in needs for each in targets.split() for verb in verbs.split()]
    return [f"{verb} {target}" for verb, target in pairs if not await allowed(verb, target)]


async def _operator_rights(session: Session) -> Outcomes:
    namespace = await installation.namespace_of(session)
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
    account = {"user": f"system:serviceaccount:{namespace}:{NAME}", "groups": groups}
    name = f"Service account {namespace}/{NAME}"
    watched = await installation.watched_namespaces(session) or []
    everywhere, *within = await asyncio.gather(
        _lacking(session, _CLUSTER_NEEDS if watched else OPERATOR_NEEDS, "", account),
        *(_lacking(session, _JOB_NEEDS, each, account) for each in watched),
    )
    if everywhere:
        fix = f"Install or upgrade the chart, which has the ClusterRoles {NAME}-jobs and {NAME}-monitors."
        yield "Failed", f"{name} may not {_some(everywhere)}.", fix
    for place, lacking in zip(watched, within, strict=True):
        if lacking:
            fix = f"Upgrade the chart, which puts a Role there, or take {place} out of watchNamespaces."
            yield "Failed", f"{name} watches namespace {place}, but there may not {_some(lacking)}.", fix
    if not everywhere and not any(within):
        yield "Passed", f"{name} has the rights that it needs.", None


async def _namespace(session: Session) -> Outcomes:
    namespace = session.namespace
    # First, since it is all that someone with rights in this namespace alone can see.
    jobs = await session.jobs(namespace)
    if unseen := [job.meta.name for job in jobs if job.status.observed_generation < 0]:
        fix = f"If that lasts, see that the operator leads, and that it watches namespace {namespace}."
        yield "Warning", f"Not acted on yet: {_some(unseen)}.", fix
    watched = await installation.watched_namespaces(session)
    if watched is None:
        yield "Skipped", f"There is no Deployment {NAME} to say which namespaces are served.", None
    elif watched and namespace not in watched:
        fix = f"Use --namespace {watched[0]}, or add {namespace} to the chart's watchNamespaces."
        yield "Warning", f"The operator serves only {_some(watched)}, and ignores jobs in {namespace}.", fix
    else:
        yield "Passed", f"The operator serves jobs in namespace {namespace}.", None


async def _user_rights(session: Session) -> Outcomes:
    namespace = session.namespace
    if lacking := await _lacking(session, USER_NEEDS, namespace, {}):
        fix = f"kubectl create rolebinding NAME --namespace {namespace} --clusterrole edit --user YOU"
        yield "Warning", f"In namespace {namespace} you may not {_some(lacking)}.", fix
    else:
        yield "Passed", f"You may run and inspect jobs in namespace {namespace}.", None


async def _all_nodes(session: Session) -> list[Node]:
    return [Node.from_body(body) async for body in session.kube.list(NODES)]


async def _nodes(session: Session) -> Outcomes:
    nodes = [node for node in await _all_nodes(session) if not node.parked]
    offering = [node for node in nodes if node.gpus]
    plugin = "Run the vendor's driver and device plugin there: NVIDIA's or AMD's GPU Operator has both."
    if fitted := [
        node.name
        for node in nodes
        if node.ready
        and not node.gpus
        and any(node.meta.labels.get(label, "false") != "false" for label in _FITTED_LABELS)
    ]:
        yield "Failed", f"Labelled as having GPUs, but offering none: {_some(fitted)}.", plugin
    if not offering:
        fix = f"Nothing, if the pools are at zero or jobs run on CPUs. Otherwise: {plugin}"
        yield "Warning", "No node that is on offers GPUs.", fix
    elif unnamed := [node.name for node in offering if not stated_models(node.meta.labels, _vendor(node))]:
        fix = (
            "Run GPU Feature Discovery or AMD's node labeller, or label it yourself, as in: "
            f"kubectl label node {unnamed[0]} accelerator=H100"
        )
        yield "Warning", f"No label names the GPU model of {_some(unnamed)}, so `models` cannot match.", fix
    else:
        yield "Passed", f"Labels name the GPU model of {_some([node.name for node in offering])}.", None


def _vendor(node: Node) -> Vendor:
    return vendor_of(next(iter(node.gpus))) or Vendor.CPU


async def _exporters(session: Session) -> Outcomes:
    monitors = [parse_monitor(body) async for body in session.kube.list(GPU_MONITORS)]
    for monitor in monitors:
        name, status = monitor.meta.name, monitor.status
        failing = [each for each in status.conditions if each.status == "False"]
        if status.observed_generation != monitor.meta.generation:
            yield "Warning", f"GPUMonitor {name} has not been acted on yet.", "See that the operator leads."
        elif failing:
            fix = f"Correct that, or the spec: kubectl edit gpumonitor {name}"
            yield "Failed", f"GPUMonitor {name}: {failing[0].reason}: {failing[0].message}", fix
        elif status.exporters:
            yield "Passed", f"GPUMonitor {name} reads {_some(status.exporters)} through Prometheus.", None
        else:
            yield "Warning", f"GPUMonitor {name} has read no GPU yet.", "Check that its nodeSelector matches."
        unknown = [node for node in status.nodes if node.state == NodeState.UNKNOWN]
        if unknown and not failing:
            finding = f"Unknown to {name}: {_some([node.name for node in unknown])}. {unknown[0].reason}"
            yield "Warning", finding, "If that lasts, check that an exporter runs there and is scraped."
    selectors = [monitor.spec.node_selector for monitor in monitors if monitor.spec]
    if unwatched := [
        node.name
        for node in await _all_nodes(session)
        if node.gpus and not any(has_labels(node.meta.labels, each) for each in selectors)
    ]:
        fix = (
            "Create one with spec.prometheus.url. Jobs are healed without it, but there are no GPU readings."
        )
        yield "Warning", f"No GPUMonitor watches {_some(unwatched)}.", fix
    elif not monitors:
        yield "Skipped", "There is no GPUMonitor, and no GPU node for one to watch.", None


async def _collectors(session: Session) -> Outcomes:
    jobs = await session.jobs(session.namespace)
    running = [
        job
        for job in jobs
        if job.status.phase is Phase.RUNNING and job.status.placement and job.status.placement.collector
    ]
    if not running:
        yield "Skipped", f"No job with a collector runs in namespace {session.namespace}.", None
        return
    allow = f"Allow TCP port {layout.COLLECTOR_PORT} of training pods in network policies and firewalls"
    if cut_off := [
        job.meta.name
        for job in running
        if (progressing := job.status.condition("Progressing"))
        and progressing.reason == "CollectorUnreachable"
    ]:
        yield "Failed", f"The operator cannot reach {_some(cut_off)}.", f"{allow}, from the operator."
    else:
        yield "Passed", f"The operator reaches {_some([job.meta.name for job in running])}.", None
    for worker in (await session.workers(running[0]))[:1]:
        try:
            await session.ask_pod(worker.pod.meta, layout.COLLECTOR_PORT, layout.STATE_PATH, state.MAX_BYTES)
        except ApiError as error:
            if error.status == 403:
                raise
            finding = f"The API server cannot reach pod {worker.pod.meta.name}, as `status` needs: {error}"
            yield "Warning", finding, f"{allow}, from the control plane."
        else:
            yield "Passed", f"The API server reaches pod {worker.pod.meta.name}, as `status` needs.", None
