"""Checks the RBAC permissions of the operator and of the user."""

import asyncio
from collections.abc import Sequence

from trainwarden.api.base import Json
from trainwarden.api.names import GROUP
from trainwarden.cli.plugin import dra, installation
from trainwarden.cli.plugin.doctor.results import Results
from trainwarden.cli.plugin.installation import NAME
from trainwarden.cli.plugin.session import Session
from trainwarden.cli.plugin.terminal import name_some

# As `kubectl auth can-i` takes them: verbs, then RESOURCE[.GROUP][/SUBRESOURCE].
_CLUSTER_NEEDS = (
    ("list watch", f"gpumonitors.{GROUP} nodes pods persistentvolumes priorityclasses.scheduling.k8s.io"),
    ("update", f"gpumonitors.{GROUP}/status"),
    ("create", "events pods/eviction"),
    ("patch", "nodes"),
)
_JOB_NEEDS = (
    ("list watch", f"trainingjobs.{GROUP} events resourcequotas limitranges"),
    ("update", f"trainingjobs.{GROUP}/status"),
    ("get list watch create", "jobs.batch services persistentvolumeclaims"),
    ("patch delete", "pods jobs.batch"),
    ("delete", "services"),
    ("create", "secrets"),
    ("get", "pods pods/log"),
)
# Only where a DRA driver offers GPUs.
_DRA = "resource.k8s.io"
_DRA_CLUSTER_NEEDS = tuple(
    ("list watch", f"{plural}.{_DRA}")
    for plural in ("resourceslices", "deviceclasses", "resourceclaims", "devicetaintrules")
)
_DRA_JOB_NEEDS = (("get list watch create delete", f"resourceclaimtemplates.{_DRA}"),)
OPERATOR_NEEDS = (*_CLUSTER_NEEDS, *_JOB_NEEDS, *_DRA_CLUSTER_NEEDS, *_DRA_JOB_NEEDS)
USER_NEEDS = (
    ("get list create patch", f"trainingjobs.{GROUP}"),
    ("list patch", "pods"),
    ("get", "pods/log pods/proxy"),
)


async def _denied(session: Session, needs: Sequence[tuple[str, str]], namespace: str, who: Json) -> list[str]:
    async def allowed(verb: str, target: str) -> bool:
        whole, _, subresource = target.partition("/")
        resource, _, group = whole.partition(".")
        what = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        path = f"/apis/authorization.k8s.io/v1/{'' if who else 'self'}subjectaccessreviews"
        review = {"spec": {**who, "resourceAttributes": {**what, "namespace": namespace}}}
        return bool((await session.kube.request("POST", path, review))["status"]["allowed"])

    pairs = [(verb, each) for verbs, targets in needs for each in targets.split() for verb in verbs.split()]
    return [f"{verb} {target}" for verb, target in pairs if not await allowed(verb, target)]


async def check_operator(session: Session) -> Results:
    namespace = await installation.operator_namespace(session)
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
    account = {"user": f"system:serviceaccount:{namespace}:{NAME}", "groups": groups}
    name = f"Service account {namespace}/{NAME}"
    watched = await installation.watched_namespaces(session) or []
    has_dra = bool(await dra.slices(session))
    of_cluster = [*_CLUSTER_NEEDS, *(_DRA_CLUSTER_NEEDS if has_dra else ())]
    of_jobs = [*_JOB_NEEDS, *(_DRA_JOB_NEEDS if has_dra else ())]
    everywhere, *within = await asyncio.gather(
        _denied(session, of_cluster if watched else of_cluster + of_jobs, "", account),
        *(_denied(session, of_jobs, each, account) for each in watched),
    )
    if everywhere:
        fix = f"Install or upgrade the chart, which has the ClusterRoles {NAME}-jobs and {NAME}-monitors."
        yield "Failed", f"{name} may not {name_some(everywhere)}.", fix
    for where, denied in zip(watched, within, strict=True):
        if denied:
            fix = f"Upgrade the chart, which puts a Role there, or take {where} out of watchNamespaces."
            yield "Failed", f"{name} may not {name_some(denied)} in watched namespace {where}.", fix
    if not everywhere and not any(within):
        yield "Passed", f"{name} has the permissions that it needs.", None


async def check_user(session: Session) -> Results:
    namespace = session.namespace
    if denied := await _denied(session, USER_NEEDS, namespace, {}):
        fix = f"kubectl create rolebinding NAME --namespace {namespace} --clusterrole edit --user YOU"
        yield "Warning", f"In namespace {namespace} you may not {name_some(denied)}.", fix
    else:
        yield "Passed", f"You may run and inspect jobs in namespace {namespace}.", None
