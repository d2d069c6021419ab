"""Makes the children match the status: creates what is missing, and removes what it no longer names."""

from trainwarden.api.meta import Meta
from trainwarden.api.names import JOBS, PODS, SERVICES, UID_LABEL
from trainwarden.decisions.job.delays import NOT_OURS
from trainwarden.decisions.job.endings import note_stray_pods
from trainwarden.decisions.job.in_place import issue_commands, stop_without_saving
from trainwarden.decisions.job.plan import Child, Deletion, Draft
from trainwarden.decisions.job.prerequisites import Obstacle
from trainwarden.decisions.job.waiting import awaits_leftovers, hold_up
from trainwarden.model import children


def owns(draft: Draft, child: Meta) -> bool:
    return child.owner is not None and child.owner.uid == draft.meta.uid


def keep_children(draft: Draft) -> None:
    seen, status, plan = draft.seen, draft.status, draft.plan
    placement, finished = status.placement, status.completion_time is not None
    child = seen.child if seen.child and owns(draft, seen.child.meta) else None
    kept = child if child and placement and child.meta.name == placement.job_name else None
    unwanted = [*seen.other_children, *([child] if child and not kept else [])]
    plan.deletions += [Deletion(JOBS, job.meta) for job in unwanted if not job.meta.deleted]
    _remove_leftovers(draft)
    if finished or not kept:
        stop_without_saving(draft)
    if finished:
        if kept:
            _halt_pods(draft)
        elif seen.service and owns(draft, seen.service.meta):
            plan.deletions.append(Deletion(SERVICES, seen.service.meta))
        return
    checkpoints = draft.spec.checkpoints
    if checkpoints and checkpoints.size and children.claim_name(draft.meta.name) not in seen.claims:
        plan.creations.append(Child.CLAIM)
    if kept:
        issue_commands(draft)
        if kept.suspended and kept.attempt != str(status.attempt):
            plan.renumber = kept.meta
    if placement:
        _create_missing(draft, has_job=kept is not None)


def _create_missing(draft: Draft, *, has_job: bool) -> None:
    seen = draft.seen
    for kind, other in ((SERVICES, seen.service), (JOBS, seen.child)):
        if other and not owns(draft, other.meta):
            # That of a deleted TrainingJob of the same name is about to go by itself.
            passing = other.meta.owner is not None and other.meta.owner.name == draft.meta.name
            message = f"{kind.name} {other.meta.name} {NOT_OURS}"
            draft.plan.contender = None
            draft.wake_in(1 if passing else 15)
            return hold_up(draft, Obstacle("NameTaken", message, needs_attention=not passing))
    # The Service comes first, so that the workers' names resolve as soon as they have addresses.
    if not seen.service:
        draft.plan.creations.append(Child.SERVICE)
    if not has_job and not seen.child and not awaits_leftovers(draft):
        if any(worker.pod and not worker.pod.finished for worker in seen.leftovers):
            note_stray_pods(draft)
        draft.plan.creations.append(Child.JOB)
    return None


def _remove_leftovers(draft: Draft) -> None:
    for worker in draft.seen.leftovers:
        if not (pod := worker.pod):
            continue
        # No kubelet will ever confirm the end of a pod on a dead node.
        stranded = bool(pod.node) and not (worker.node and worker.node.ready)
        orphaned = pod.meta.owner is None and not pod.meta.deleted
        is_ours = pod.meta.labels.get(UID_LABEL) == draft.meta.uid
        if stranded and not pod.finished:
            note_stray_pods(draft)
        if (stranded or orphaned) and (is_ours or pod.meta.deleted):
            draft.plan.deletions.append(Deletion(PODS, pod.meta, force=stranded))


def _halt_pods(draft: Draft) -> None:
    for worker in draft.seen.workers:
        if (pod := worker.pod) and not pod.finished and not pod.meta.deleted:
            if not pod.node:
                draft.plan.deletions.append(Deletion(PODS, pod.meta))
            elif not pod.halted:
                draft.plan.halts.append(pod.meta)
