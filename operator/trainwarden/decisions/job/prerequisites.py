"""What must be there before a job is placed: its parents' success, and its volumes."""

from collections.abc import Mapping
from dataclasses import dataclass

from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.names import JOB_LABEL
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.decisions.job.plan import Draft
from trainwarden.model import children
from trainwarden.model.children import Claim


@dataclass(frozen=True, slots=True)
class Obstacle:
    reason: str
    message: str
    needs_attention: bool = True


def checkpoint_claim_name(name: str, spec: TrainingJobSpec | None) -> str:
    """Also for a job that has been deleted, since the claim made for it stays."""
    return (spec.checkpoints.claim_name if spec and spec.checkpoints else None) or children.claim_name(name)


def inherited_claims(spec: TrainingJobSpec, relatives: Mapping[str, TrainingJob]) -> dict[str, str]:
    sources = [data.from_job for data in spec.data if data.from_job]
    return {
        name: checkpoint_claim_name(name, relatives[name].spec if name in relatives else None)
        for name in sources
    }


def claim_names(name: str, spec: TrainingJobSpec, relatives: Mapping[str, TrainingJob]) -> list[str]:
    own = [checkpoint_claim_name(name, spec)] if spec.checkpoints else []
    named = [data.claim_name for data in spec.data if data.claim_name]
    return list(dict.fromkeys([*own, *named, *inherited_claims(spec, relatives).values()]))


def single_node_claim(draft: Draft) -> Claim | None:
    """A claim that ties all of several workers to one node."""
    unshared = (
        claim
        for claim in draft.seen.claims.values()
        if not {"ReadWriteMany", "ReadOnlyMany"} & set(claim.access_modes)
    )
    return next(unshared, None) if draft.spec.workers > 1 else None


def unmet_dependency(draft: Draft) -> Obstacle | None:
    relatives = draft.seen.relatives
    # Once it has run, its parents may be deleted or run again.
    if draft.status.start_time is not None:
        return None
    if cycle := _cycle(draft.meta.name, draft.spec, relatives):
        return Obstacle(
            "DependencyCycle", f"dependsOn goes in a circle: {' -> '.join(cycle)}. Remove one link."
        )
    waits = []
    for name in draft.spec.depends_on:
        parent = relatives.get(name)
        if not parent:
            return Obstacle(
                "DependencyMissing", f"dependsOn names {name}, but no such TrainingJob exists here."
            )
        up_to_date = parent.spec is not None and parent.spec.run_id in (None, parent.status.run_id)
        if up_to_date and parent.status.holds("Failed"):
            advice = "This job starts once a new runID has made it succeed."
            return Obstacle("DependencyFailed", f"TrainingJob {name} has failed. {advice}")
        if not (up_to_date and parent.status.holds("Complete")):
            waits.append(name)
    message = f"Waiting for {', '.join(waits)} to succeed."
    return Obstacle("WaitingForDependency", message, needs_attention=False) if waits else None


def _cycle(name: str, spec: TrainingJobSpec, relatives: Mapping[str, TrainingJob]) -> list[str] | None:
    paths, visited = [[name, parent] for parent in spec.depends_on], set()
    for path in paths:
        if path[-1] == name:
            return path
        ancestor = relatives.get(path[-1])
        if ancestor and ancestor.spec and path[-1] not in visited and not ancestor.status.holds("Complete"):
            visited.add(path[-1])
            paths.extend([*path, parent] for parent in ancestor.spec.depends_on)
    return None


def unusable_volume(draft: Draft) -> Obstacle | None:
    spec, claims, name = draft.spec, draft.seen.claims, draft.meta.name
    sources = {claim: job for job, claim in inherited_claims(spec, draft.seen.relatives).items()}
    ours = children.claim_name(name) if spec.checkpoints and spec.checkpoints.size else None
    for claim_name in claim_names(name, spec, draft.seen.relatives):
        claim, subject = claims.get(claim_name), f"PersistentVolumeClaim {claim_name}"
        if not claim and claim_name == ours:
            return Obstacle("CreatingClaim", f"Creating {subject}.", needs_attention=False)
        if not claim:
            origin = f", the checkpoint volume of {sources[claim_name]}," if claim_name in sources else ""
            return Obstacle("ClaimMissing", f"{subject}{origin} does not exist in this namespace.")
        if claim.meta.deleted or claim.phase == "Lost":
            fate = "is being deleted" if claim.meta.deleted else "has lost its volume"
            return Obstacle("ClaimMissing", f"{subject} {fate}.")
        if claim_name == ours and claim.meta.labels.get(JOB_LABEL) != children.label_value(name):
            advice = "To use it, name it in checkpoints.claimName; otherwise rename the job."
            return Obstacle("NameTaken", f"{subject} exists and was not made for this job. {advice}")
        if spec.workers > 1 and claim.access_modes == ("ReadWriteOncePod",):
            advice = "Use a ReadWriteMany or ReadOnlyMany claim."
            return Obstacle(
                "VolumeNotShareable", f"{subject} is ReadWriteOncePod, so workers cannot share it. {advice}"
            )
    return None
