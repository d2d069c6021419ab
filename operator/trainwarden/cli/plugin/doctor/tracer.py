"""Checks that, if the tracer is on, each GPU node has one that can trace."""

from trainwarden.api.base import printable
from trainwarden.api.meta import Meta
from trainwarden.api.names import PODS
from trainwarden.cli.plugin import dra, installation
from trainwarden.cli.plugin.doctor.results import Results
from trainwarden.cli.plugin.installation import TRACER
from trainwarden.cli.plugin.session import Session
from trainwarden.cli.plugin.terminal import name_some
from trainwarden.clients.kube import ApiError, path_of
from trainwarden.model.cluster import find_condition
from trainwarden.protocol.traces import CANNOT_TRACE

_SELECTOR = f"app.kubernetes.io/name={installation.NAME},app.kubernetes.io/component=tracer"


async def check_tracer(session: Session) -> Results:
    namespace = await installation.tracer_namespace(session)
    if namespace is None:
        yield (
            "Passed",
            "It is off, as by default. Only `trace` needs it: set the chart's tracer.enabled.",
            None,
        )
        return
    ready, unready = set(), {}
    async for body in session.kube.list(PODS, namespace, labels=_SELECTOR):
        if find_condition(body, "Ready").get("status") == "True":
            ready.add(body["spec"]["nodeName"])
        elif node := body["spec"].get("nodeName"):
            unready[node] = Meta.from_body(body)
    nodes = [node for node in await dra.nodes_with_devices(session) if node.ready]
    if failing := sorted(node.name for node in nodes if node.name in unready and node.name not in ready):
        pod = unready[failing[0]]
        if why := await _why_it_cannot(session, pod):
            fix = "Upgrade those nodes, or keep the tracer off them with tracer.nodeSelector."
            yield "Warning", f"It is not ready on {name_some(failing)}. On {failing[0]}: {why}.", fix
        else:
            fix = f"See why with: kubectl describe pod --namespace {namespace} {pod.name}"
            yield "Warning", f"It is not ready on {name_some(failing)}.", fix
    lacking = [node.name for node in nodes if node.gpus and node.name not in {*ready, *unready}]
    if lacking or not (ready or failing):
        fix = f"Check tracer.nodeSelector, and: kubectl describe daemonset --namespace {namespace} {TRACER}"
        yield (
            "Warning",
            f"There is no tracer on {name_some(lacking) or 'any node'}, so `trace` fails there.",
            fix,
        )
    if ready:
        yield "Passed", f"It can trace on {name_some(sorted(ready))}.", None


async def _why_it_cannot(session: Session, pod: Meta) -> str:
    try:
        log = await session.kube.raw_request(
            "GET", path_of(PODS, *pod.key, "log"), query={"tailLines": "100"}, accept="*/*"
        )
    except ApiError:
        return ""
    return printable(log.decode(errors="replace").partition(CANNOT_TRACE)[2].partition("\n")[0], 400)
