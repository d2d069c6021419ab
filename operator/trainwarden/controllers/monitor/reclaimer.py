"""Carries out one monitor's `reclaim`.

Warnings are remembered only in memory. So is idle time, so after a restart both begin afresh.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace

from trainwarden.api.base import Json, format_time
from trainwarden.api.meta import Meta
from trainwarden.api.monitor_spec import Reclaim
from trainwarden.api.names import PODS, Kind
from trainwarden.clients.kube import ApiError
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.nodes import evict
from trainwarden.decisions.monitor import reclaim as rules
from trainwarden.decisions.monitor.observation import Observation
from trainwarden.decisions.monitor.opt_outs import is_kept
from trainwarden.decisions.monitor.reclaim import Idler
from trainwarden.decisions.reporting import Event
from trainwarden.model.cluster import Pod
from trainwarden.model.workloads import (
    DEPLOYMENTS,
    NOTEBOOK_STOPPED,
    NOTEBOOKS,
    REPLICA_SETS,
    STATEFUL_SETS,
    Workload,
)

_NAMESPACES = Kind("", "v1", "namespaces", "Namespace", namespaced=False)
_BUDGETS = Kind("policy", "v1", "poddisruptionbudgets", "PodDisruptionBudget")
_OWNERS = {(kind.group, kind.name): kind for kind in (REPLICA_SETS, DEPLOYMENTS, STATEFUL_SETS, NOTEBOOKS)}
_LOOKUPS_PER_ROUND = 25
_LOOK_AGAIN = 300


@dataclass(slots=True)
class _Case:
    workload: Workload | None = None  # None if reclaim does not apply to the pod
    looked: float = 0
    warned: float | None = None
    opt_out: str = ""  # as it was at the warning
    said: str = ""  # the last Event after the warning, which is not repeated


class Reclaimer:
    def __init__(
        self, context: Context, announce: Callable[[Event], Awaitable[None]], unchanged: Callable[[], bool]
    ) -> None:
        """`unchanged` is whether the monitor still exists, with the spec that `act` was given."""
        self._context = context
        self._announce = announce
        self._unchanged = unchanged
        self._cases: dict[str, _Case] = {}  # by the pod's UID

    async def act(self, reclaim: Reclaim, seen: Observation, now: float, *, dry_run: bool) -> None:
        idlers = rules.idlers(reclaim, self._context.pods, seen)
        cases = [(idler, self._case_of(idler)) for idler in idlers]
        self._cases = {idler.pod.meta.uid: case for idler, case in cases}
        patience = min(_LOOK_AGAIN, rules.notice_seconds(reclaim))
        unsettled = [
            (idler, case)
            for idler, case in cases
            if now - case.looked >= patience
            and (case.warned is None or rules.is_due(reclaim, idler, case.warned, now))
        ]
        due = Counter(
            case.workload.meta.uid
            for idler, case in cases
            if case.workload and rules.is_due(reclaim, idler, case.warned, now)
        )
        for idler, case in sorted(unsettled, key=lambda pair: pair[1].looked)[:_LOOKUPS_PER_ROUND]:
            case.looked = now
            try:
                await self._settle(reclaim, idler, case, due, now, dry_run)
            except ApiError as error:
                await self._say(idler.pod, case, _failure(idler.pod, str(error)))

    def _case_of(self, idler: Idler) -> _Case:
        """A pod whose opt-out has ended was never told of a release, so its notice starts afresh."""
        case = self._cases.get(idler.pod.meta.uid)
        return case if case and case.opt_out == idler.opt_out else _Case(opt_out=idler.opt_out)

    async def _settle(
        self, reclaim: Reclaim, idler: Idler, case: _Case, due: Counter[str], now: float, dry_run: bool
    ) -> None:
        kube, pod = self._context.kube, idler.pod
        namespace = await kube.get(_NAMESPACES, ("", pod.meta.namespace))
        workload = await self._workload_of(pod)
        labels: Mapping[str, str] = Meta.from_body(namespace).labels if namespace else {}
        case.workload = workload if namespace and rules.applies(reclaim, labels, workload) else None
        if not case.workload:
            case.warned = None
        elif case.warned is None:
            case.warned = now
            await self._tell(pod, workload, rules.warning(reclaim, idler, workload, dry_run=dry_run))
        elif self._unchanged() and rules.may_release(workload, due.pop(workload.meta.uid, 0)):
            refusal = "" if dry_run else await self._release(pod, workload, now)
            notice = _failure(pod, refusal) if refusal else rules.released(reclaim, workload, dry_run=dry_run)
            await self._say(pod, case, notice)

    async def _workload_of(self, pod: Pod) -> Workload:
        workload = Workload(PODS, pod.meta)
        for _ in _OWNERS:  # bounded: owner references can form a loop
            if not (owner := workload.meta.owner):
                return workload
            kind = _OWNERS.get((owner.api_version.partition("/")[0], owner.kind))
            body = kind and await self._context.kube.get(kind, (pod.meta.namespace, owner.name))
            if not (kind and body and body["metadata"]["uid"] == owner.uid):
                break
            meta = Meta.from_body(body)
            replicas = body["spec"].get("replicas", workload.replicas)
            pods = body.get("status", {}).get("replicas", workload.pods)
            workload = Workload(kind, meta, replicas, pods, workload.kept or is_kept(meta.annotations))
        return replace(workload, foreign_owner=workload.meta.owner.kind if workload.meta.owner else "")

    async def _release(self, pod: Pod, workload: Workload, now: float) -> str:
        kube, meta = self._context.kube, workload.meta
        if workload.kind == PODS:
            return await evict(kube, pod)
        budgets = [body async for body in kube.list(_BUDGETS, pod.meta.namespace)]
        if refusal := rules.budget_refusal(budgets, pod, workload):
            return refusal
        unchanged: Json = {"resourceVersion": meta.version}
        if workload.kind == NOTEBOOKS:
            stop = {"metadata": {**unchanged, "annotations": {NOTEBOOK_STOPPED: format_time(now)}}}
            await kube.patch(NOTEBOOKS, meta.key, stop)
        else:
            await kube.patch(
                workload.kind, meta.key, {"metadata": unchanged, "spec": {"replicas": 0}}, "scale"
            )
        return ""

    async def _say(self, pod: Pod, case: _Case, notice: Event) -> None:
        if notice.message != case.said:
            case.said = notice.message
            await self._tell(pod, case.workload, notice)

    async def _tell(self, pod: Pod, workload: Workload | None, notice: Event) -> None:
        await self._context.events.post(PODS, pod.meta, notice)
        if workload and workload.kind != PODS:
            await self._context.events.post(workload.kind, workload.meta, notice)
        await self._announce(notice)


def _failure(pod: Pod, why: str) -> Event:
    return Event("ReclaimFailed", f"The GPUs of pod {'/'.join(pod.meta.key)} stay held: {why}.", warning=True)
