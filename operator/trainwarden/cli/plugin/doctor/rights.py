"""Whether the operator and the user may do what they need to."""

import asyncio
from collections.abc import Sequence

from trainwarden.api.base import Json
from trainwarden.api.names import GROUP
from trainwarden.cli.plugin import installation
from trainwarden.cli.plugin.doctor.outcomes import Outcomes, some_of
from trainwarden.cli.plugin.installation import NAME
from trainwarden.cli.plugin.session import Session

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
    ("create", "secrets"),
    ("get", "pods pods/log"),
)
OPERATOR_NEEDS = (*_CLUSTER_NEEDS, *_JOB_NEEDS)
USER_NEEDS = (
    ("get list create patch", f"trainingjobs.{GROUP}"),
    ("list patch", "pods"),
    ("get", "pods/log pods/proxy"),
)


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


async def examine_operator_rights(session: Session) -> Outcomes:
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
        yield "Failed", f"{name} may not {some_of(everywhere)}.", fix
    for place, lacking in zip(watched, within, strict=True):
        if lacking:
            fix = f"Upgrade the chart, which puts a Role there, or take {place} out of watchNamespaces."
            yield "Failed", f"{name} watches namespace {place}, but there may not {some_of(lacking)}.", fix
    if not everywhere and not any(within):
        yield "Passed", f"{name} has the rights that it needs.", None


async def examine_user_rights(session: Session) -> Outcomes:
    namespace = session.namespace
    if lacking := await _lacking(session, USER_NEEDS, namespace, {}):
        fix = f"kubectl create rolebinding NAME --namespace {namespace} --clusterrole edit --user YOU"
        yield "Warning", f"In namespace {namespace} you may not {some_of(lacking)}.", fix
    else:
        yield "Passed", f"You may run and inspect jobs in namespace {namespace}.", None
