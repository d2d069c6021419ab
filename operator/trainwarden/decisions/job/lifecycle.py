"""From a snapshot of one TrainingJob and the time to its plan."""

from trainwarden.api.job_status import (
    Attempt,
    CheckpointClaim,
    Learned,
    Phase,
    Placement,
    Reason,
    TrainingJobStatus,
)
from trainwarden.api.names import QUEUE_LABEL, RESTART_ANNOTATION
from trainwarden.api.updating import updated
from trainwarden.decisions.job import caveats, delays, in_place, running, saving, stalling, waiting
from trainwarden.decisions.job.causes import Ending, has_succeeded, root_cause
from trainwarden.decisions.job.endings import end_attempt, has_progressed, spec_has_changed, succeed, withdraw
from trainwarden.decisions.job.final_reports import note_last_words
from trainwarden.decisions.job.goodput import accounted
from trainwarden.decisions.job.init_containers import follow_init_containers
from trainwarden.decisions.job.plan import Draft, JobPlan
from trainwarden.decisions.job.prerequisites import checkpoint_claim_name
from trainwarden.decisions.job.signals import read_signals
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.decisions.job.upkeep import keep_children, owns
from trainwarden.decisions.placement.hardware import stated_models
from trainwarden.decisions.reporting import ConditionUpdate, Event, count_of, updated_conditions

_MAX_REQUEST = 253


def decide(seen: JobSnapshot, now: float) -> JobPlan:
    job = seen.job
    if job.spec is None:
        return _unreadable(seen, now)
    draft = Draft(seen, job.spec, now)
    _begin_run(draft)
    if draft.status.completion_time is None:
        _advance(draft)
    elif (applied := draft.status.condition("SpecApplied")) and applied.reason == "InvalidSpec":
        caveats.note_spec(draft)  # it may have been mended since
    note_last_words(draft)
    _expire_pods(draft)
    keep_children(draft)
    _report(draft)
    return draft.plan


def _unreadable(seen: JobSnapshot, now: float) -> JobPlan:
    """Its pods, if it has any, are left alone."""
    status, generation = seen.job.status, seen.job.meta.generation
    finding = ConditionUpdate("SpecApplied", False, "InvalidSpec", seen.job.problem)
    conditions = updated_conditions(status.conditions, [finding], generation, now)
    phase = status.phase or Phase.PENDING
    return JobPlan(
        updated(
            status, conditions=conditions, observed_generation=generation, phase=phase, reason="InvalidSpec"
        ),
        [] if conditions == status.conditions else [Event("InvalidSpec", seen.job.problem, warning=True)],
    )


def _begin_run(draft: Draft) -> None:
    status, run_id = draft.status, draft.spec.run_id
    if status.submit_time is None:
        draft.record(
            submit_time=draft.meta.created,
            run_id=run_id,
            restart_request=_restart_request(draft),
            save_request=saving.save_request(draft),
        )
    elif run_id is not None and run_id != status.run_id:
        if status.completion_time is not None:
            draft.record(attempt=status.attempt + 1)
        elif status.current.start_time is not None:
            end_attempt(draft, Ending(Reason.REQUESTED, f"runID became {run_id}", needs_new_pods=True))
        draft.tell("NewRun", f"runID {run_id} runs the job again.")
        draft.record(
            run_id=run_id,
            submit_time=draft.now,
            restart_request=_restart_request(draft),
            save_request=saving.save_request(draft),
            first_attempt=draft.status.attempt,
            # These two go with the checkpoint volume.
            learned=Learned(vendor=draft.status.learned.vendor, stray_pods=draft.status.learned.stray_pods),
            conditions=[each for each in status.conditions if each.type not in ("Saving", "Resumed")],
            checkpoints=None,
            current=Attempt(),
            restarts=0,
            run_seconds=0,
            **dict.fromkeys(("start_time", "completion_time", "placement", "progress", "retry", "diagnosis")),
        )


def _restart_request(draft: Draft) -> str | None:
    return draft.meta.annotations.get(RESTART_ANNOTATION, "")[:_MAX_REQUEST] or None


def _advance(draft: Draft) -> None:
    draft.find("Complete", False, "Unfinished")
    draft.find("Failed", False, "Unfinished")
    if draft.spec.checkpoints:
        claim = checkpoint_claim_name(draft.meta.name, draft.spec)
        if not draft.status.checkpoints or draft.status.checkpoints.claim_name != claim:
            draft.record(checkpoints=CheckpointClaim(claim_name=claim))
    attempt = draft.status.attempt
    if placement := draft.status.placement:
        _follow_attempt(draft, placement)
    if draft.status.completion_time is not None:
        return
    if draft.status.attempt != attempt:
        draft.find("Progressing", False, "Restarting", f"Attempt {attempt} has ended; see status.history.")
        if draft.status.condition("Resumed") or "Resumed" in draft.findings:
            draft.find("Resumed", None, "Starting")
        draft.wake_in(0)
    elif not draft.status.placement:
        draft.find("Progressing", False, "NotRunning")
    if not draft.status.placement:
        _wait_without_job(draft, had_job=placement is not None)
    caveats.note_spec(draft)


def _wait_without_job(draft: Draft, *, had_job: bool) -> None:
    if (request := _restart_request(draft)) and request != draft.status.restart_request:
        draft.record(restart_request=request, retry=None)
    if draft.spec.suspend:
        draft.record(retry=None)
        draft.find("Scheduled", False, "Suspended", "spec.suspend is true.")
    elif had_job or draft.seen.child:
        # The snapshot still shows the Job that has just been given up.
        draft.findings.setdefault("Scheduled", ConditionUpdate("Scheduled", False, "StoppingOldPods"))
        draft.wake_in(0)
    else:
        waiting.seek_placement(draft)
        if draft.status.placement and not draft.seen.flaw:
            caveats.note_watching(draft)


def _follow_attempt(draft: Draft, placement: Placement) -> None:
    """What has happened to the attempt comes first; then what the user asks; then how it is going."""
    current, child = draft.status.current, draft.seen.child
    stopping = current.in_place and current.start_time is None
    if child and not owns(draft, child.meta) and current.start_time is None and not stopping:
        return withdraw(draft) if draft.spec.suspend else None
    if not stopping:
        _note_start(draft)
        if (started := draft.status.current.start_time) is not None:
            signals = read_signals(draft.seen, started, draft.now)
            running.note_progress(draft, signals, started)
        if _has_ended(draft, placement):
            return None
    if _obeys_user(draft, placement):
        return None
    if stopping:
        note_last_words(draft)  # before the next attempt starts
        return in_place.await_barrier(draft)
    if started is None:
        return _await_start(draft, placement)
    limit = draft.spec.max_run_time
    if limit and draft.is_past(started + limit.seconds - draft.status.run_seconds):
        message = f"The job has run for {limit} (maxRunTime)."
        return end_attempt(draft, Ending(Reason.MAX_RUN_TIME, message, fatal=Reason.MAX_RUN_TIME))
    saving.ask_for_saves(draft)
    in_place.check_release(draft, started)
    if draft.status.placement and "Progressing" not in draft.findings:
        caveats.note_world_size(draft, placement, signals)
        caveats.note_hook(draft, started)
        stalling.watch_for_stall(draft, signals)
    return None


def _note_start(draft: Draft) -> None:
    status, workers, child = draft.status, draft.seen.workers, draft.seen.child
    if (
        status.current.start_time is not None
        or not child
        or child.suspended
        or not all(w.has_run for w in workers)
    ):
        return
    draft.record_attempt(start_time=draft.now)
    if (since := status.current.init_time) is not None:
        draft.learn(init_seconds=max(int(draft.now - since), status.learned.init_seconds or 0))
    draft.record(
        start_time=status.start_time or draft.now,
        diagnosis=None,
        placement=status.placement and updated(status.placement, refused_time=None, partial_time=None),
    )
    if status.accelerator and not status.accelerator.model and (node := workers[0].node):
        model = next(iter(stated_models(node.meta.labels, status.accelerator.vendor).values()), None)
        draft.record(accelerator=updated(status.accelerator, model=model))
    waiting.mark_scheduled(draft)
    draft.tell("Started", f"Attempt {status.attempt} is running on {count_of(len(workers), 'worker')}.")


def _has_ended(draft: Draft, placement: Placement) -> bool:
    done = set(draft.status.current.succeeded_workers)
    done |= {worker.index for worker in draft.seen.workers if has_succeeded(worker, draft)}
    if len(done) > len(draft.status.current.succeeded_workers):
        draft.record_attempt(succeeded_workers=sorted(done), success_time=draft.now)
    if len(done) == placement.workers:
        succeed(draft)
        return True
    cause = root_cause(draft, [worker for worker in draft.seen.workers if worker.index not in done])
    if cause and draft.seen.inquest:
        if cause.reason is Reason.GPU_FAULT:
            running.note_diagnosis(draft, stalled=False)
        end_attempt(draft, cause)
    elif cause:
        draft.plan.wants_inquest = True
    return cause is not None


def _obeys_user(draft: Draft, placement: Placement) -> bool:
    started = draft.status.current.start_time is not None
    request = _restart_request(draft)
    requeue = not started and placement.queue != draft.meta.labels.get(QUEUE_LABEL)
    if draft.spec.suspend:
        ending = Ending(Reason.SUSPENDED, "spec.suspend was set")
    elif requeue or (spec_has_changed(draft) and not has_progressed(draft)):
        ending = Ending(Reason.SPEC_CHANGED, "The spec was edited before the attempt made progress")
    elif request and request != draft.status.restart_request:
        draft.record(restart_request=request, retry=None)
        if draft.status.current.in_place and not started:
            return False
        ending = Ending(Reason.REQUESTED, "A restart was asked for")
    else:
        return False
    if started:
        end_attempt(draft, ending)
    else:
        withdraw(draft)
    return True


def _await_start(draft: Draft, placement: Placement) -> None:
    # A Job that is not there yet would be made from a spec that no longer matches the placement.
    if not draft.seen.child and placement.shape != draft.spec.shape:
        return withdraw(draft)
    waiting.follow_placement(draft, placement)
    if obstacle := delays.stuck_container(draft):
        return draft.find("Progressing", False, obstacle.reason, obstacle.message, warn=True)
    if follow_init_containers(draft):
        return None
    if all(worker.node_name for worker in draft.seen.workers):
        return draft.find("Progressing", None, "Starting", "Waiting for every worker's container to start.")
    return draft.find("Progressing", False, "NotRunning")


def _expire_pods(draft: Draft) -> None:
    ended, child = draft.status.completion_time, draft.seen.child
    if ended is None or not draft.status.placement:
        return
    if (child and child.suspended) or draft.is_past(ended + draft.spec.delete_pods_after.seconds):
        withdraw(draft)


def _report(draft: Draft) -> None:
    seen, generation = draft.seen, draft.meta.generation
    if seen.refusal and not draft.status.current.start_time and draft.status.completion_time is None:
        waiting.hold_up(draft, delays.refusal(seen.refusal))
    conditions = updated_conditions(draft.status.conditions, draft.findings.values(), generation, draft.now)
    draft.record(conditions=conditions, observed_generation=generation)
    phase = _phase(draft.status)
    explaining = (
        "Failed"
        if phase is Phase.FAILED
        else "Progressing"
        if draft.status.holds("Scheduled")
        else "Scheduled"
    )
    condition = None if phase is Phase.SUCCEEDED else draft.status.condition(explaining)
    draft.record(phase=phase, reason=condition.reason if condition else None)
    # Until it has its place in line there is nothing to say that is worth a write.
    if draft.plan.contender and not seen.allotment and not draft.status.condition("Scheduled"):
        draft.plan.status = seen.job.status
    # Time alone is no reason for a write, so the account is brought up to date with other changes.
    if draft.status != seen.job.status:
        draft.record(goodput=accounted(seen.job.status, draft.status, draft.spec, draft.now))


def _phase(status: TrainingJobStatus) -> Phase:
    scheduled = status.condition("Scheduled")
    if status.completion_time is not None:
        return Phase.SUCCEEDED if status.holds("Complete") else Phase.FAILED
    if status.current.start_time is not None:
        return Phase.RUNNING
    if scheduled and scheduled.reason == "Suspended":
        return Phase.SUSPENDED
    last = status.history[-1] if status.history else None
    if (
        last
        and last.attempt == status.attempt - 1
        and last.reason is not Reason.SUSPENDED
        and status.start_time
    ):
        return Phase.RESTARTING
    return Phase.STARTING if status.holds("Scheduled") else Phase.PENDING
