"""Conditions that stop nothing, but tell the user that the job is not quite what they may think."""

from trainwarden.api import children
from trainwarden.api.job_status import Placement
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.signals import Signals

RECHECK_FLAW_SECONDS = 30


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
    spec = draft.spec
    trainers = (spec.template.spec.get("containers") if spec.template else None) or []
    if not spec.collector.enabled:
        message = (
            "collector.enabled is false: no hook, progress file, stacks, pod metrics or restart in place. "
            "Stalls are judged by stall.logPattern and GPUMonitors alone."
        )
        draft.find("Watched", False, "CollectorDisabled", message)
    elif not spec.command and not any(
        each.get("name") == "trainer" and "command" in each for each in trainers
    ):
        message = (
            "Without spec.command the image's entry point runs unwrapped: no hook, stacks, frozen rule or "
            "restart in place. The progress file, checkpoint writes and stall.logPattern still count."
        )
        draft.find("Watched", False, "NoCommand", message)
    elif not spec.collector.hook:
        message = "collector.hook is false: no step counts, stacks or frozen rule."
        draft.find("Watched", False, "HookDisabled", message)
    else:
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
