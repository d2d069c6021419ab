"""Finds the installed operator: its namespace, its pods and the namespaces that it serves."""

import re

from trainwarden.api.names import PODS, Kind
from trainwarden.cli.plugin.session import Session
from trainwarden.clients.kube import ApiError
from trainwarden.model.cluster import Pod
from trainwarden.model.workloads import DEPLOYMENTS

NAME = "trainwarden"
PORT = 8080
CLUSTER_ROLE_BINDINGS = Kind(
    "rbac.authorization.k8s.io", "v1", "clusterrolebindings", "ClusterRoleBinding", namespaced=False
)

_SELECTOR = f"app.kubernetes.io/name={NAME},app.kubernetes.io/component=operator"


async def namespace_of(session: Session) -> str:
    """By the chart's binding, which only an administrator can write. Any tenant can label a pod like ours."""
    try:
        binding = await session.kube.get(CLUSTER_ROLE_BINDINGS, ("", f"{NAME}-jobs")) or {}
    except ApiError as error:
        if error.status != 403:
            raise
        return NAME
    subjects = binding.get("subjects") or []
    return next((str(each["namespace"]) for each in subjects if each["kind"] == "ServiceAccount"), NAME)


async def watched_namespaces(session: Session) -> list[str] | None:
    """Where it serves TrainingJobs. Empty means everywhere, and None that there is no Deployment to tell."""
    deployment = await session.kube.get(DEPLOYMENTS, (await namespace_of(session), NAME))
    if deployment is None:
        return None
    containers = deployment["spec"]["template"]["spec"]["containers"]
    arguments = " ".join(argument for each in containers for argument in each.get("args", []))
    return re.findall(r"--watch-namespace[= ](\S+)", arguments)


async def pods_in(session: Session, namespace: str) -> list[Pod]:
    pods = [Pod.from_body(body) async for body in session.kube.list(PODS, namespace, labels=_SELECTOR)]
    return [pod for pod in pods if not pod.finished and pod.meta.deleted is None]
