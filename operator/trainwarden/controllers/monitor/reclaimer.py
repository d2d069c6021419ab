"""Carries out one monitor's `reclaim`.

Warnings are remembered only in memory. So is idle time, so after a restart both begin afresh.
"""

from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from trainwarden.api.base import Json, format_time
from trainwarden.api.meta import Meta
from trainwarden.api.monitor_spec import Reclaim
from trainwarden.api.names import PODS, Kind
from trainwarden.clients.kube import ApiError
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.nodes import evict
from trainwarden.controllers.monitor.snapshot_reader import PoolSnapshotReader
from trainwarden.decisions.monitor import reclaim as rules
from trainwarden.decisions.monitor.observation import Observation
from trainwarden.decisions.monitor.opt_outs import is_kept
from trainwarden.decisions.monitor.reclaim import IdlePod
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
_RECHECK_SECONDS = 300


@dataclass(slots=True)
class _PodState:
    opt_out: str  # as it was at the warning
    workload: Workload | None = None  # None if reclaim does not apply to the pod
    checked_at: float = 0
    warned_at: float | None = None
    last_message: str = ""  # of the last Event, which is not repeated


class Reclaimer:
    def __init__(self, context: Context, snapshots: PoolSnapshotReader) -> None:
        self._context = context
        self._snapshots = snapshots
        self._states: dict[str, _PodState] = {}  # by the pod's UID

    async def run(
        self, reclaim: Reclaim, observation: Observation, now: float, *, dry_run: bool
    ) -> AsyncIterator[Event]:
        """Warns and releases. Yields each Event that it has posted on a pod and its workload."""
        idle_pods = rules.idle_pods(reclaim, self._context.pods, observation)
        pods = [(idle, self._state_of(idle)) for idle in idle_pods]
        self._states = {idle.pod.meta.uid: state for idle, state in pods}
        recheck = min(_RECHECK_SECONDS, rules.notice_seconds(reclaim))
        to_check = [
            (idle, state)
            for idle, state in sorted(pods, key=lambda pair: pair[1].checked_at)
            if now - state.checked_at >= recheck
            and (state.warned_at is None or rules.is_due(reclaim, idle, state.warned_at, now))
        ]
        due = Counter(
            state.workload.meta.uid
            for idle, state in pods
            if state.workload and rules.is_due(reclaim, idle, state.warned_at, now)
        )
        for idle, state in to_check[:_LOOKUPS_PER_ROUND]:
            pod, event, state.checked_at = idle.pod, None, now
            try:
                state.workload = workload = await self._reclaimable_workload(reclaim, pod)
                if not workload:
                    state.warned_at = None
                elif state.warned_at is None:
                    state.warned_at, state.last_message = now, ""
                    event = rules.warning(reclaim, idle, workload, dry_run=dry_run)
                # One try a round for each workload: if it shrinks meanwhile, `due` counts pods that are gone.
                elif self._snapshots.monitor() and rules.may_release(workload, due.pop(workload.meta.uid, 0)):
                    refusal = "" if dry_run else await self._release(pod, workload, now)
                    released = rules.released(reclaim, workload, dry_run=dry_run)
                    event = rules.failure(pod, refusal) if refusal else released
            except ApiError as error:
                event = rules.failure(pod, str(error))
            if event and event.message != state.last_message:
                state.last_message = event.message
                await self._context.events.post(PODS, pod.meta, event)
                if state.workload and state.workload.kind != PODS:
                    await self._context.events.post(state.workload.kind, state.workload.meta, event)
                yield event

    def _state_of(self, idle: IdlePod) -> _PodState:
        """A pod whose opt-out has ended was never told of a release, so it is warned afresh."""
        state = self._states.get(idle.pod.meta.uid)
        return state if state and state.opt_out == idle.opt_out else _PodState(idle.opt_out)

    async def _reclaimable_workload(self, reclaim: Reclaim, pod: Pod) -> Workload | None:
        namespace = await self._context.kube.get(_NAMESPACES, ("", pod.meta.namespace))
        workload = await self._workload_of(pod)
        applies = namespace and rules.applies(reclaim, Meta.from_body(namespace).labels, workload)
        return workload if applies else None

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
            scale = {"metadata": unchanged, "spec": {"replicas": 0}}
            await kube.patch(workload.kind, meta.key, scale, "scale")
        return ""
