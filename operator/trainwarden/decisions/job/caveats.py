"""Conditions that stop nothing, but tell the user that the job is not quite what they may think."""

from trainwarden.api.job_status import Placement
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.signals import Signals
from trainwarden.model import children
from trainwarden.protocol.state import Hook

RECHECK_FLAW_SECONDS = 30
_LAUNCHER_PATIENCE = 10
_PYTHON_PATIENCE = 60
_WITHOUT_HOOK = (
    "So there are no step counts or stacks, and only stall.timeout can end a hang, going by the progress "
    "file, the log or checkpoint writes."
)


def note_spec(draft: Draft) -> None:
    if draft.seen.flaw:
        draft.wake_in(RECHECK_FLAW_SECONDS)
    placement, checkpoints = draft.status.placement, draft.spec.checkpoints
    claim = draft.seen.claims.get(children.claim_name(draft.meta.name))
    if placement and placement.shape != draft.spec.shape and draft.seen.flaw:
        message = f"The edited spec cannot be used, so the pods keep the earlier one: {draft.seen.flaw}"
        draft.find("SpecApplied", False, "InvalidSpec", message, warn=True)
    elif placement and placement.shape != draft.spec.shape:
        message = (
            "The job is training, so the edit takes effect at its next restart. To restart now: "
            f"kubectl annotate --overwrite tj {draft.meta.name} trainwarden.dev/restart=$(date +%s)"
        )
        draft.find("SpecApplied", False, "AwaitingRestart", message, warn=True)
    elif claim and checkpoints and checkpoints.size and checkpoints.size.bytes > claim.size:
        message = f"checkpoints.size is used only to create the claim. Enlarge {claim.meta.name} itself."
        draft.find("SpecApplied", False, "ClaimNotResized", message, warn=True)
    else:
        draft.find("SpecApplied", True, "Applied")


def note_watching(draft: Draft) -> None:
    """As far as the spec tells."""
    collector = draft.spec.collector
    if not collector.enabled:
        message = (
            "collector.enabled is false: no hook, progress file, stacks, pod metrics or restart in place. "
            "Stalls are judged by stall.logPattern and GPUMonitors alone."
        )
        draft.find("Watched", False, "CollectorDisabled", message)
    elif not collector.hook:
        draft.find("Watched", False, "HookDisabled", f"collector.hook is false. {_WITHOUT_HOOK}")
    else:
        draft.find("Watched", True, "Watched")


def note_hook(draft: Draft, started: float) -> None:
    """As the running workers tell."""
    watched = draft.status.condition("Watched")
    hooks = {worker.state.hook: worker for worker in reversed(draft.seen.workers) if worker.state}
    if watched and watched.reason in ("CollectorDisabled", "HookDisabled"):
        return
    if worker := hooks.get(Hook.OFF):
        cause = f"The hook of {worker} has turned itself off after an error, which is in its log."
        draft.find("Watched", False, "HookFailed", f"{cause} {_WITHOUT_HOOK}", warn=True)
    elif worker := hooks.get(Hook.NOT_LOADED):
        cause = (
            f"Python runs without the hook in {worker}: it is older than 3.8, has the flag -I, -E or -S, or "
            "was started with both PYTHONPATH and LD_PRELOAD replaced."
        )
        draft.find("Watched", False, "HookNotLoaded", f"{cause} {_WITHOUT_HOOK}", warn=True)
    elif (worker := hooks.get(Hook.NO_LAUNCHER)) and draft.is_past(started + _LAUNCHER_PATIENCE):
        cause = (
            f"The entry point of {worker} runs without the launcher, as it is linked statically or is not "
            "PID 1. Set spec.command to it."
        )
        draft.find("Watched", False, "NoCommand", f"{cause} {_WITHOUT_HOOK}")
    elif (worker := hooks.get(Hook.NO_PYTHON)) and draft.now >= started + _PYTHON_PATIENCE:
        draft.find("Watched", False, "NotPython", f"No Python has run in {worker} so far. {_WITHOUT_HOOK}")
    elif hooks.keys() == {Hook.ATTACHED}:
        draft.find("Watched", True, "Watched")


def note_world_size(draft: Draft, placement: Placement, signals: Signals) -> None:
    sizes = {state.world_size for state in signals.states if state.steps and state.world_size}
    if not sizes or placement.workers == 1 or draft.spec.framework == "None":
        return
    # On CPUs, and in TensorFlow and JAX, any number of processes for each worker makes sense.
    asked = placement.processes or placement.workers
    wrong = [size for size in sorted(sizes) if (size != asked if placement.processes else size % asked)]
    if wrong:
        message = (
            f"The job asks for {asked} processes on {placement.workers} workers, but trains with a world "
            f"size of {wrong[0]}. Check the launcher: accelerate must be told the number of machines."
        )
        draft.find("WorldSize", False, "WorldSizeMismatch", message, warn=True)
    else:
        draft.find("WorldSize", True, "AsAsked")
