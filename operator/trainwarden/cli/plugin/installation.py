"""Finds the installed operator: its namespace, its pods and the namespaces that it watches."""

import re

from trainwarden.api.names import GROUP, PODS, Kind
from trainwarden.cli.plugin.session import Session
from trainwarden.clients.kube import ApiError
from trainwarden.model.cluster import Pod
from trainwarden.model.workloads import DEPLOYMENTS

NAME = "trainwarden"
PORT = 8080
_CLUSTER_ROLE_BINDINGS = Kind(
    "rbac.authorization.k8s.io", "v1", "clusterrolebindings", "ClusterRoleBinding", namespaced=False
)
_CLUSTER_ROLES = Kind("rbac.authorization.k8s.io", "v1", "clusterroles", "ClusterRole", namespaced=False)

TRACER = f"{NAME}-tracer"
ENABLE_TRACER = "An administrator can turn it on with the chart's tracer.enabled: see docs/tracing.md"

_SELECTOR = f"app.kubernetes.io/name={NAME},app.kubernetes.io/component=operator"


async def operator_namespace(session: Session) -> str:
    """From the chart's ClusterRoleBinding, not from pod labels, which any tenant could copy."""
    try:
        binding = await session.kube.get(_CLUSTER_ROLE_BINDINGS, ("", f"{NAME}-jobs")) or {}
    except ApiError as error:
        if error.status != 403:
            raise
        return NAME
    subjects = binding.get("subjects") or []
    return next((str(each["namespace"]) for each in subjects if each["kind"] == "ServiceAccount"), NAME)


async def tracer_namespace(session: Session) -> str | None:
    """None if the tracer is off. From the chart's ClusterRole, which no tenant can make."""
    role = await session.kube.get(_CLUSTER_ROLES, ("", TRACER))
    return role["metadata"].get("annotations", {}).get(f"{GROUP}/namespace", TRACER) if role else None


async def watched_namespaces(session: Session) -> list[str] | None:
    """The operator's --watch-namespace flags. Empty means all namespaces; None, that it has no Deployment."""
    deployment = await session.kube.get(DEPLOYMENTS, (await operator_namespace(session), NAME))
    if deployment is None:
        return None
    containers = deployment["spec"]["template"]["spec"]["containers"]
    arguments = " ".join(argument for each in containers for argument in each.get("args", []))
    return re.findall(r"--watch-namespace[= ](\S+)", arguments)


async def operator_pods(session: Session, namespace: str) -> list[Pod]:
    pods = [Pod.from_body(body) async for body in session.kube.list(PODS, namespace, labels=_SELECTOR)]
    return [pod for pod in pods if not pod.finished and pod.meta.deleted is None]
