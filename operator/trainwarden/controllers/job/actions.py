"""Carries out a plan whose status has been recorded."""

import asyncio
import time
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any

from trainwarden.api.base import Json
from trainwarden.api.meta import Meta
from trainwarden.api.names import ATTEMPT_ANNOTATION
from trainwarden.clients.collectors import Collectors
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.controllers.job.cache import JobCache
from trainwarden.controllers.job.log_keeper import LogKeeper
from trainwarden.decisions.job.delays import NOT_OURS
from trainwarden.decisions.job.plan import Child, Deletion, JobPlan
from trainwarden.decisions.job.prerequisites import inherited_claims
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.manifests import children as manifests
from trainwarden.manifests.pod import Blueprint, PodSettings
from trainwarden.manifests.saving import Run
from trainwarden.model.cluster import Pod
from trainwarden.protocol import commands
from trainwarden.protocol.commands import Command
from trainwarden.protocol.delivery import DIGEST_ANNOTATION
from trainwarden.runtime.store import Store

_DIGESTS_A_SECOND = 75
_DIGESTS_AT_ONCE = 64


class ChildRejected(Exception):
    """A child cannot be created, and trying again at once would not help."""


class _Allowance:
    """A new operator gives every pod a new digest. That must not crowd out the writes that matter."""

    def __init__(self) -> None:
        self._spent_until = 0.0

    def take(self) -> bool:
        now = time.monotonic()
        if self._spent_until > now:
            return False
        self._spent_until = max(self._spent_until, now - _DIGESTS_AT_ONCE / _DIGESTS_A_SECOND)
        self._spent_until += 1 / _DIGESTS_A_SECOND
        return True


@dataclass(frozen=True)
class Actions:
    kube: Kube
    cache: JobCache
    collectors: Collectors
    settings: PodSettings
    logs: LogKeeper
    _rekeying: _Allowance = field(default_factory=_Allowance)

    async def apply(self, seen: JobSnapshot, plan: JobPlan) -> None:
        pods = self.cache.pods
        if plan.kept_logs:
            await self.logs.keep(seen.job.meta, plan.kept_logs)
        writes = [self._delete(deletion) for deletion in plan.deletions]
        writes += self._commands(seen, plan)
        # A deadline in the past has the kubelet stop the pod and keep its log.
        writes += [self._patch(pods, pod, spec={"activeDeadlineSeconds": 1}) for pod in plan.halts]
        if plan.renumber:
            writes.append(self._renumber(plan.renumber, plan.status.attempt))
        for outcome in await asyncio.gather(*writes, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        for child in plan.creations:
            await self._create(*self._manifest(child, seen, plan))

    def _commands(self, seen: JobSnapshot, plan: JobPlan) -> Iterator[Coroutine[None, None, None]]:
        job_uid = seen.job.meta.uid
        digest = self.collectors.token_digest(job_uid)
        wanted = {pod.uid: command for pod, command in plan.commands}
        for worker in seen.workers:
            if not (pod := worker.pod):
                continue
            listens = worker.state is not None and worker.state.attempt > 0
            is_foreign = listens and pod.meta.annotations.get(DIGEST_ANNOTATION) != digest
            rekeyed = {DIGEST_ANNOTATION: digest} if is_foreign else {}
            if command := wanted.get(pod.meta.uid):
                yield self._command(pod, job_uid, command, rekeyed, listens=listens)
            elif rekeyed and self._rekeying.take():
                yield self._patch(self.cache.pods, pod.meta, metadata={"annotations": rekeyed})

    async def _command(
        self, pod: Pod, job_uid: str, command: Command, rekeyed: Json, *, listens: bool
    ) -> None:
        async def tell() -> bool:
            return listens and await self.collectors.tell(pod, job_uid, command)

        async def annotate() -> None:
            annotations = {commands.ANNOTATION: command.encode(), **rekeyed}
            await self._patch(self.cache.pods, pod.meta, metadata={"annotations": annotations})

        self.kube.require_lead()
        if rekeyed or not command.only_adds_dump_to(Command.annotated(pod.meta.annotations)):
            await asyncio.gather(tell(), annotate())
        # A dump is over in a moment, and patches are most of what a restart costs the API server.
        elif not await tell():
            await annotate()

    def _manifest(self, child: Child, seen: JobSnapshot, plan: JobPlan) -> tuple[Store[Any], Json]:
        meta, spec, placement = seen.job.meta, seen.job.spec, plan.status.placement
        assert spec is not None
        if child is Child.SERVICE:
            return self.cache.services, manifests.service(meta)
        if child is Child.CLAIM:
            assert spec.checkpoints is not None
            return self.cache.claims, manifests.checkpoint_claim(meta, spec.checkpoints, spec.workers)
        assert placement is not None
        inherited = inherited_claims(spec, seen.relatives)
        run = Run(int(plan.status.submit_time or 0), int(time.time()), plan.status.learned.stray_pods)
        blueprint = Blueprint(
            meta,
            spec,
            self.settings,
            placement.target,
            placement.job_name,
            plan.status.attempt,
            inherited,
            run,
        )
        job = manifests.job(blueprint)
        annotations = job["spec"]["template"]["metadata"]["annotations"]
        annotations[DIGEST_ANNOTATION] = self.collectors.token_digest(meta.uid)
        return self.cache.jobs, job

    async def _create(self, store: Store[Any], body: Json) -> None:
        namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
        try:
            store.put(await self.kube.create(store.kind, body))
        except ApiError as error:
            if error.status != 409 or error.body.get("reason") != "AlreadyExists":
                raise (
                    error
                    if error.passing
                    else ChildRejected(f"{store.kind.name} {name} was refused: {error}")
                ) from error
            # Either our own, from a reply that was lost, or a stranger's, which no watch of ours shows.
            existing = await self.kube.get(store.kind, (namespace, name))
            if not existing:
                raise
            if not store.would_watch(existing):
                raise ChildRejected(f"{store.kind.name} {name} {NOT_OURS}") from error
            store.put(existing)

    async def _delete(self, deletion: Deletion) -> None:
        meta = deletion.meta
        await self.kube.delete(deletion.kind, meta.key, meta.uid, grace=0 if deletion.force else None)

    async def _patch(self, store: Store[Any], meta: Meta, **patch: Json) -> None:
        patch["metadata"] = {**patch.get("metadata", {}), "uid": meta.uid}
        try:
            store.put(await self.kube.patch(store.kind, meta.key, patch))
        except ApiError as error:
            if error.status != 404:
                raise

    async def _renumber(self, job: Meta, attempt: int) -> None:
        template = {"metadata": {"annotations": {ATTEMPT_ANNOTATION: str(attempt)}}}
        try:
            await self._patch(self.cache.jobs, job, spec={"template": template})
        except ApiError as error:
            # The template is immutable until Kueue has cleared the start time, which wakes us again.
            if error.status != 422:
                raise
