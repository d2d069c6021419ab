"""Checks the API server, the CRDs and the operator, and that the operator watches this namespace."""

import time

from trainwarden.api import gpumonitor, trainingjob
from trainwarden.api.base import Json, format_duration, parse_time
from trainwarden.api.names import GROUP, LEASES, VERSION, Kind
from trainwarden.cli.plugin import installation
from trainwarden.cli.plugin.doctor.results import Results
from trainwarden.cli.plugin.installation import NAME
from trainwarden.cli.plugin.session import Session
from trainwarden.cli.plugin.terminal import name_some
from trainwarden.clients.kube import ApiError

_CRDS = Kind(
    "apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition", namespaced=False
)
_OLDEST_KUBERNETES = (1, 29)
_MAX_LEASE_AGE = 60  # generous, since the user's clock may be off
_INSTALL = f"helm upgrade --install {NAME} charts/{NAME} --namespace {NAME} --create-namespace"


async def check_version(session: Session) -> Results:
    version = await session.kube.request("GET", "/version")
    if (int(version["major"]), int(version["minor"].rstrip("+"))) < _OLDEST_KUBERNETES:
        fix = "Upgrade to 1.29 or later: the collector runs as a native sidecar."
        yield "Failed", f"Kubernetes {version['gitVersion']} is too old.", fix
    else:
        yield "Passed", f"Kubernetes {version['gitVersion']} is reachable.", None


async def check_crds(session: Session) -> Results:
    try:
        served = (await session.kube.request("GET", f"/apis/{GROUP}/{VERSION}"))["resources"]
    except ApiError as error:
        if error.status != 404:
            raise
        served = []
    ours = {each["spec"]["names"]["kind"]: each for each in (trainingjob.DEFINITION, gpumonitor.DEFINITION)}
    if missing := [kind for kind in ours if kind not in {each["kind"] for each in served}]:
        yield "Failed", f"Not installed: {name_some(missing)}.", _INSTALL
        return
    yield "Passed", f"{' and '.join(ours)} are served.", None
    for kind, wanted in ours.items():
        found = await session.kube.get(_CRDS, ("", wanted["metadata"]["name"])) or wanted
        if lacking := sorted(_fields(wanted) - _fields(found)):
            fix = "Upgrade the chart, or run: kubectl apply --server-side -f crds/"
            yield "Warning", f"The {kind} CRD is older than the plugin. It lacks {name_some(lacking)}.", fix


def _fields(definition: Json) -> set[str]:
    def below(schema: Json, path: str) -> set[str]:
        inner = schema.get("items", schema).get("properties", {})
        return {path[1:]}.union(*(below(field, f"{path}.{name}") for name, field in inner.items()))

    versions = [each for each in definition["spec"]["versions"] if each["name"] == VERSION]
    return below(versions[0]["schema"]["openAPIV3Schema"], "")


async def check_operator(session: Session) -> Results:
    namespace = await installation.operator_namespace(session)
    pods = await installation.operator_pods(session, namespace)
    for pod in pods:
        if not any(container.running for container in pod.containers):
            why = pod.unschedulable or ", ".join(each.reason for each in pod.containers) or pod.phase
            fix = f"See why with: kubectl describe pod --namespace {namespace} {pod.meta.name}"
            yield "Failed", f"Pod {pod.meta.name} is not running: {why}", fix
    lease = ((await session.kube.get(LEASES, (namespace, NAME))) or {}).get("spec", {})
    age = time.time() - parse_time(lease["renewTime"]) if lease.get("renewTime") else None
    if age is not None and age < _MAX_LEASE_AGE:
        leader = lease["holderIdentity"].rpartition("_")[0]
        yield "Passed", f"{leader} is the leader, in namespace {namespace}.", None
    else:
        since = "" if age is None else f" for {format_duration(age)}"
        fix = f"Read: kubectl logs --namespace {namespace} deployment/{NAME}" if pods else _INSTALL
        yield "Failed", f"There has been no leader{since}, so no job is started or restarted.", fix


async def check_namespace(session: Session) -> Results:
    namespace = session.namespace
    # First, since a user with access to only this namespace gets a 403 in the next step.
    jobs = await session.jobs(namespace)
    if unseen := [job.meta.name for job in jobs if job.status.observed_generation < 0]:
        fix = f"If this persists, check that the operator is running and watches namespace {namespace}."
        yield "Warning", f"Not reconciled yet: {name_some(unseen)}.", fix
    watched = await installation.watched_namespaces(session)
    if watched is None:
        yield "Skipped", f"There is no Deployment {NAME}, so the watched namespaces are unknown.", None
    elif watched and namespace not in watched:
        fix = f"Use --namespace {watched[0]}, or add {namespace} to the chart's watchNamespaces."
        yield "Warning", f"The operator watches only {name_some(watched)}, not {namespace}.", fix
    else:
        yield "Passed", f"The operator watches namespace {namespace}.", None
