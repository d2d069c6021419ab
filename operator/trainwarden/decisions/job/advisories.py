"""The conditions SpecApplied, Watched and WorldSize. They stop nothing, and only inform the user."""

import re
from collections.abc import Iterator

from trainwarden.api.job_reasons import JobCondition, JobReason
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.job_status import Placement, TrainingJobStatus
from trainwarden.decisions.job.actions import Action, RequeueAfter, RequeueAt, SetCondition
from trainwarden.decisions.job.signals import Signals
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.model import children
from trainwarden.protocol.state import Hook

REVALIDATE_SECONDS = 30
_LAUNCHER_TIMEOUT = 10
_PYTHON_TIMEOUT = 60
_WITHOUT_HOOK = (
    "So there are no step counts or stacks, and only stall.timeout can end a hang, going by the progress "
    "file, the log or checkpoint writes."
)


def spec_applied(status: TrainingJobStatus, job: JobSnapshot) -> list[Action]:
    checkpoints, claim = job.spec.checkpoints, job.claims.get(children.claim_name(job.meta.name))
    is_edited = status.placement and status.placement.shape != job.spec.pod_digest
    reason, message = JobReason.APPLIED, ""
    if is_edited and job.spec_error:
        reason = JobReason.INVALID_SPEC
        message = f"The edited spec cannot be used, so the pods keep the earlier one: {job.spec_error}"
    elif is_edited:
        reason = JobReason.AWAITING_RESTART
        message = (
            "The job is training, so the edit takes effect at its next restart. To restart now: "
            f"kubectl annotate --overwrite tj {job.meta.name} trainwarden.dev/restart=$(date +%s)"
        )
    elif claim and checkpoints and checkpoints.size and checkpoints.size.bytes > claim.size:
        reason = JobReason.CLAIM_NOT_RESIZED
        message = f"checkpoints.size is used only to create the claim. Enlarge {claim.meta.name} itself."
    condition = SetCondition(JobCondition.SPEC_APPLIED, not message, reason, message, warn=bool(message))
    return [condition, RequeueAfter(REVALIDATE_SECONDS)] if job.spec_error else [condition]


def watched_by_spec(job: JobSnapshot) -> SetCondition:
    if not job.spec.collector.enabled:
        message = (
            "collector.enabled is false: no hook, progress file, stacks, pod metrics or restart in place. "
            "Stalls are judged by stall.logPattern and GPUMonitors alone."
        )
        return SetCondition(JobCondition.WATCHED, False, JobReason.COLLECTOR_DISABLED, message)
    if not job.spec.collector.hook:
        return _without_hook(JobReason.HOOK_DISABLED, "collector.hook is false.")
    return SetCondition(JobCondition.WATCHED, True, JobReason.WATCHED)


def hook_state(status: TrainingJobStatus, job: JobSnapshot, signals: Signals) -> Iterator[Action]:
    """Watched, as the running workers report it."""
    if status.reason_of(JobCondition.WATCHED) in (JobReason.COLLECTOR_DISABLED, JobReason.HOOK_DISABLED):
        return
    hooks = {worker.state.hook: worker for worker in reversed(job.workers) if worker.state}
    if Hook.NO_LAUNCHER in hooks:
        yield RequeueAt(signals.started + _LAUNCHER_TIMEOUT)
    if worker := hooks.get(Hook.OFF):
        cause = f"The hook of {worker} has turned itself off after an error, which is in its log."
        yield _without_hook(JobReason.HOOK_FAILED, cause, warn=True)
    elif worker := hooks.get(Hook.NOT_LOADED):
        cause = (
            f"Python runs without the hook in {worker}: it is older than 3.8, has the flag -I, -E or -S, or "
            "was started with both PYTHONPATH and LD_PRELOAD replaced."
        )
        yield _without_hook(JobReason.HOOK_NOT_LOADED, cause, warn=True)
    elif (worker := hooks.get(Hook.NO_LAUNCHER)) and job.now >= signals.started + _LAUNCHER_TIMEOUT:
        cause = f"The entry point of {worker} runs without the launcher, as it is linked statically or is not"
        yield _without_hook(JobReason.NO_COMMAND, f"{cause} PID 1. Set spec.command to it.")
    elif (worker := hooks.get(Hook.NO_PYTHON)) and job.now >= signals.started + _PYTHON_TIMEOUT:
        yield _without_hook(JobReason.NOT_PYTHON, f"No Python has run in {worker} so far.")
    elif hooks.keys() == {Hook.ATTACHED}:
        yield SetCondition(JobCondition.WATCHED, True, JobReason.WATCHED)


def _without_hook(reason: JobReason, cause: str, *, warn: bool = False) -> SetCondition:
    return SetCondition(JobCondition.WATCHED, False, reason, f"{cause} {_WITHOUT_HOOK}", warn)


def world_size(
    status: TrainingJobStatus, job: JobSnapshot, placement: Placement, signals: Signals
) -> list[Action]:
    sizes = {state.world_size for state in signals.states if state.steps and state.world_size}
    earlier = status.condition(JobCondition.WORLD_SIZE)
    if placement.workers == 1 or job.spec.framework == "None":
        return [SetCondition(JobCondition.WORLD_SIZE, True, JobReason.AS_ASKED)] if earlier else []
    if not sizes:
        # The warning of an earlier attempt may be what this one was started to fix.
        is_stale = earlier and earlier.status == "False" and earlier.last_transition_time < signals.started
        return [SetCondition(JobCondition.WORLD_SIZE, None, JobReason.STARTING)] if is_stale else []
    # On CPUs, and in TensorFlow and JAX, any number of processes for each worker makes sense.
    asked = placement.processes or placement.workers
    wrong = [size for size in sorted(sizes) if (size != asked if placement.processes else size % asked)]
    if not wrong:
        return [SetCondition(JobCondition.WORLD_SIZE, True, JobReason.AS_ASKED)]
    message = (
        f"The job asks for {asked} processes on {placement.workers} workers, but trains with a world "
        f"size of {wrong[0]}. {_how_to_join(job.spec, placement)} If the workers are meant to train apart, "
        "set framework: None."
    )
    return [SetCondition(JobCondition.WORLD_SIZE, False, JobReason.WORLD_SIZE_MISMATCH, message, warn=True)]


def _how_to_join(spec: TrainingJobSpec, placement: Placement) -> str:
    """The spec shows the framework and perhaps the launcher, but not which library the script uses."""
    if spec.framework == "TensorFlow":
        return "Build the model in the scope of a tf.distribute.MultiWorkerMirroredStrategy."
    if spec.framework == "JAX":
        return "Call jax.distributed.initialize with $JAX_NUM_PROCESSES and $JAX_PROCESS_ID."
    workers, command = placement.workers, " ".join([*spec.command, *spec.args])
    processes = placement.processes or workers
    if re.search(r"\baccelerate([ -]|\.commands\.)launch\b", command):
        return (
            f"accelerate launch needs --num_machines={workers}, --num_processes={processes}, "
            "--machine_rank and --main_process_ip."
        )
    if re.search(r"\b(torchrun|torch\.distributed\.(run|launch))\b.* --(standalone|nnodes|nproc)", command):
        return "Remove --standalone, --nnodes and --nproc-per-node: torchrun gets them from the environment."
    return (
        f"Lightning needs Trainer(num_nodes={workers}, devices={processes // workers}). "
        "Other scripts need torchrun, and a loop of your own must call init_process_group."
    )
