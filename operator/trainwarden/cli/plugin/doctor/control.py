"""Whether the cluster, the CRDs and the operator are in place, and serve this namespace."""

import time

from trainwarden.api import gpumonitor, trainingjob
from trainwarden.api.base import Json, format_duration, parse_time
from trainwarden.api.names import GROUP, LEASES, VERSION, Kind
from trainwarden.cli.plugin import installation
from trainwarden.cli.plugin.doctor.outcomes import Outcomes, some_of
from trainwarden.cli.plugin.installation import NAME
from trainwarden.cli.plugin.session import Session
from trainwarden.clients.kube import ApiError

_DEFINITIONS = Kind(
    "apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition", namespaced=False
)
_OLDEST_KUBERNETES = (1, 29)
_LEASE_OLD_SECONDS = 60  # generous, since it is judged by this machine's clock
_INSTALL = f"helm upgrade --install {NAME} charts/{NAME} --namespace {NAME} --create-namespace"


async def examine_version(session: Session) -> Outcomes:
    version = await session.kube.request("GET", "/version")
    if (int(version["major"]), int(version["minor"].rstrip("+"))) < _OLDEST_KUBERNETES:
        fix = "Upgrade to 1.29 or later: the collector runs as a native sidecar."
        yield "Failed", f"Kubernetes {version['gitVersion']} is too old.", fix
    else:
        yield "Passed", f"Kubernetes {version['gitVersion']} answers.", None


async def examine_definitions(session: Session) -> Outcomes:
    try:
        served = (await session.kube.request("GET", f"/apis/{GROUP}/{VERSION}"))["resources"]
    except ApiError as error:
        if error.status != 404:
            raise
        served = []
    ours = {each["spec"]["names"]["kind"]: each for each in (trainingjob.DEFINITION, gpumonitor.DEFINITION)}
    if missing := [kind for kind in ours if kind not in {each["kind"] for each in served}]:
        yield "Failed", f"Not installed: {some_of(missing)}.", _INSTALL
        return
    yield "Passed", f"{' and '.join(ours)} are served.", None
    for kind, wanted in ours.items():
        found = await session.kube.get(_DEFINITIONS, ("", wanted["metadata"]["name"])) or wanted
        if lacking := sorted(_fields(wanted) - _fields(found)):
            fix = "Upgrade the chart, or run: kubectl apply --server-side -f crds/"
            yield "Warning", f"The {kind} CRD is older than this plugin. It lacks {some_of(lacking)}.", fix


def _fields(definition: Json) -> set[str]:
    def below(schema: Json, path: str) -> set[str]:
        inner = schema.get("items", schema).get("properties", {})
        return {path[1:]}.union(*(below(field, f"{path}.{name}") for name, field in inner.items()))

    versions = [each for each in definition["spec"]["versions"] if each["name"] == VERSION]
    return below(versions[0]["schema"]["openAPIV3Schema"], "")


async def examine_operator(session: Session) -> Outcomes:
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


async def examine_namespace(session: Session) -> Outcomes:
    namespace = session.namespace
    # First, since it is all that someone with rights in this namespace alone can see.
    jobs = await session.jobs(namespace)
    if unseen := [job.meta.name for job in jobs if job.status.observed_generation < 0]:
        fix = f"If that lasts, see that the operator leads, and that it watches namespace {namespace}."
        yield "Warning", f"Not acted on yet: {some_of(unseen)}.", fix
    watched = await installation.watched_namespaces(session)
    if watched is None:
        yield "Skipped", f"There is no Deployment {NAME} to say which namespaces are served.", None
    elif watched and namespace not in watched:
        fix = f"Use --namespace {watched[0]}, or add {namespace} to the chart's watchNamespaces."
        yield "Warning", f"The operator serves only {some_of(watched)}, and ignores jobs in {namespace}.", fix
    else:
        yield "Passed", f"The operator serves jobs in namespace {namespace}.", None
