"""Carries out the actions of a decision whose status has been written."""

import time
from dataclasses import dataclass, replace
from typing import Any, assert_never

from trainwarden.api.base import Json
from trainwarden.api.job_status import Placement, TrainingJobStatus
from trainwarden.api.meta import Meta
from trainwarden.api.names import ATTEMPT_ANNOTATION
from trainwarden.clients.collectors import Collectors
from trainwarden.clients.fan_out import for_each
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.controllers.job.annotator import Annotator
from trainwarden.controllers.job.cache import JobCache
from trainwarden.controllers.job.log_keeper import LogKeeper
from trainwarden.decisions.job import actions
from trainwarden.decisions.job.actions import Change, Create
from trainwarden.decisions.job.prerequisites import NOT_OURS, inherited_claims
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.manifests import children as manifests
from trainwarden.manifests.pod import JobInputs, PodSettings
from trainwarden.manifests.saving import Run
from trainwarden.protocol import commands
from trainwarden.protocol.delivery import DIGEST_ANNOTATION
from trainwarden.runtime.store import Store


class ChildRejected(Exception):
    """A child cannot be created, and trying again at once would not help."""


@dataclass(frozen=True)
class Executor:
    kube: Kube
    cache: JobCache
    collectors: Collectors
    settings: PodSettings
    logs: LogKeeper
    annotator: Annotator

    async def execute(self, job: JobSnapshot, decision: actions.Decision) -> None:
        """Logs are read before their pods go. Then all changes run at once, and creations in their order."""
        for logs in decision.all_of(actions.KeepLogs):
            await self.logs.keep(job.meta, logs)
        changes = [each for each in decision.actions if isinstance(each, Change)]
        self._renew_digests(job)
        await for_each(changes, lambda change: self._execute(change, job, decision.status))
        for creation in (each for each in decision.actions if isinstance(each, Create)):
            await self._execute(creation, job, decision.status)

    async def _execute(self, action: Change | Create, job: JobSnapshot, status: TrainingJobStatus) -> None:
        match action:
            case actions.WorkerCommand():
                await self._send(action, job)
            case actions.TerminatePod(pod):
                # A deadline in the past has the kubelet stop the pod and keep its log.
                await self._patch(self.cache.pods, pod, spec={"activeDeadlineSeconds": 1})
            case actions.RemoveGate(pod, gate):
                others = [{"name": each} for each in pod.gates if each != gate]
                await self._patch(self.cache.pods, pod.meta, spec={"schedulingGates": others})
            case actions.CreateClaim(checkpoints):
                claim = manifests.checkpoint_claim(job.meta, checkpoints, job.spec.workers)
                await self._create(self.cache.claims, claim)
            case actions.CreateService():
                await self._create(self.cache.services, manifests.service(job.meta))
            case actions.CreateClaimTemplate(placement):
                await self._create_template(job, placement)
            case actions.CreateJob(placement):
                await self._create(self.cache.jobs, self._job_manifest(job, status, placement))
            case actions.SetJobAttempt(batch_job, attempt):
                await self._set_attempt(batch_job, attempt)
            case actions.DeleteObject(kind, meta, force):
                await self.kube.delete(kind, meta.key, meta.uid, grace=0 if force else None)
            case _:
                assert_never(action)

    async def _send(self, action: actions.WorkerCommand, job: JobSnapshot) -> None:
        """Sends a stop, start, save or dump: to the collector for speed, and to an annotation to last."""
        pod, command = action.worker.pod, action.command
        assert pod is not None
        annotations = {commands.ANNOTATION: command.encode()}
        self.kube.require_lead()
        if not (
            _has_launcher(action.worker) and await self.collectors.send_command(pod, job.meta.uid, command)
        ):
            await self.annotator.write(job.meta.key, pod.meta, annotations)
        elif not isinstance(action, actions.DumpStacks):  # a dump is over in a moment
            self.annotator.write_later(job.meta.key, pod.meta, annotations)

    def _renew_digests(self, job: JobSnapshot) -> None:
        """A collector knows this operator's token by its digest. An urgent write takes the digest along."""
        renewal = {DIGEST_ANNOTATION: self.collectors.token_digest(job.meta.uid)}
        for pod in (worker.pod for worker in job.workers if worker.pod and _has_launcher(worker)):
            if not renewal.items() <= pod.meta.annotations.items():
                self.annotator.write_later(job.meta.key, pod.meta, renewal)

    def _job_manifest(self, job: JobSnapshot, status: TrainingJobStatus, placement: Placement) -> Json:
        run = Run(int(status.submit_time or 0), int(time.time()), status.learned.stray_pods)
        name, claims = placement.job_name, inherited_claims(job.spec, job.upstream_jobs)
        inputs = JobInputs(
            job.meta, job.spec, self.settings, placement.target, name, status.attempt, claims, run
        )
        body = manifests.job(replace(inputs, gated=placement.gated))
        annotations = body["spec"]["template"]["metadata"]["annotations"]
        annotations[DIGEST_ANNOTATION] = self.collectors.token_digest(job.meta.uid)
        return body

    async def _create(self, store: Store[Any], body: Json) -> None:
        namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
        try:
            store.put(await self.kube.create(store.kind, body))
        except ApiError as error:
            if error.status != 409 or error.body.get("reason") != "AlreadyExists":
                raise (
                    error
                    if error.retryable
                    else ChildRejected(f"{store.kind.name} {name} was refused: {error}")
                ) from error
            # Either our own, from a reply that was lost, or someone else's, which no informer of ours shows.
            existing = await self.kube.get(store.kind, (namespace, name))
            if not existing:
                raise
            if not store.would_watch(existing):
                raise ChildRejected(f"{store.kind.name} {name} {NOT_OURS}") from error
            store.put(existing)

    async def _create_template(self, job: JobSnapshot, placement: Placement) -> None:
        """No Job may be made with the template of a deleted TrainingJob of the same name."""
        templates = self.cache.claim_templates
        await self._create(templates, manifests.claim_template(job.meta, job.spec, placement))
        if (found := templates.get((job.meta.namespace, placement.job_name))) and not job.owns(found.meta):
            raise ChildRejected(f"{templates.kind.name} {placement.job_name} {NOT_OURS}")

    async def _patch(self, store: Store[Any], meta: Meta, **patch: Json) -> None:
        patch["metadata"] = {**patch.get("metadata", {}), "uid": meta.uid}
        try:
            store.put(await self.kube.patch(store.kind, meta.key, patch))
        except ApiError as error:
            if error.status != 404:
                raise

    async def _set_attempt(self, job: Meta, attempt: int) -> None:
        template = {"metadata": {"annotations": {ATTEMPT_ANNOTATION: str(attempt)}}}
        try:
            await self._patch(self.cache.jobs, job, spec={"template": template})
        except ApiError as error:
            # The template is immutable until Kueue has cleared the start time, which requeues the job.
            if error.status != 422:
                raise


def _has_launcher(worker: Worker) -> bool:
    return worker.state is not None and worker.state.attempt > 0
