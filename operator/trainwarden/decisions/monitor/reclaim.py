"""Warns about workloads that hold GPUs idle, and then frees the GPUs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trainwarden.api.base import Json, format_duration
from trainwarden.api.monitor_reasons import ActionReason
from trainwarden.api.monitor_spec import Reclaim
from trainwarden.api.names import KEEP_ANNOTATION
from trainwarden.decisions.monitor.observation import Observation
from trainwarden.decisions.monitor.opt_outs import is_kept, pod_opt_out
from trainwarden.decisions.reporting import Event, pod_name
from trainwarden.decisions.scheduling import selector_matches
from trainwarden.model.cluster import Pod
from trainwarden.model.workloads import NOTEBOOK_STOPPED, NOTEBOOKS, Workload


@dataclass(frozen=True, slots=True)
class IdlePod:
    pod: Pod
    idle_seconds: float
    opt_out: str = ""  # an autoscaler's annotation, for which it is only warned


def notice_seconds(reclaim: Reclaim) -> float:
    after, notice = reclaim.after.seconds, reclaim.warn_before.seconds
    return notice if notice < after else after / 2


def idle_pods(reclaim: Reclaim, pods: Iterable[Pod], observation: Observation) -> list[IdlePod]:
    """The pods that have been idle long enough for a warning, longest first."""
    found = []
    for pod in pods:
        meta, pod_use = pod.meta, observation.pods.get(pod.meta.key)
        exempt = pod.training_job or is_kept(meta.annotations) or pod.belongs_to_node or _is_reservation(pod)
        holds_gpus = pod.gpus and not meta.deleted and not pod.finished
        if exempt or not holds_gpus or not pod_use or pod_use.uid != meta.uid or not pod_use.gpus:
            continue
        if pod_use.gpus.idle_seconds >= reclaim.after.seconds - notice_seconds(reclaim):
            found.append(IdlePod(pod, pod_use.gpus.idle_seconds, pod_opt_out(pod, observation.time)))
    return sorted(found, key=lambda idle: -idle.idle_seconds)


def _is_reservation(pod: Pod) -> bool:
    """KAI's and Run:ai's reservation pods hold a GPU for other pods, which ask for fractions of it."""
    meta = pod.meta
    has_name = not meta.owner and meta.name.startswith("gpu-reservation-")
    return has_name or meta.namespace in ("kai-resource-reservation", "runai-reservation")


def applies(reclaim: Reclaim, namespace_labels: Mapping[str, str], workload: Workload) -> bool:
    return selector_matches(reclaim.namespace_selector.to_json(), namespace_labels) and not workload.kept


def is_due(reclaim: Reclaim, idle: IdlePod, warned: float | None, now: float) -> bool:
    """However long it has been idle, nobody loses a pod without the full notice."""
    if reclaim.action != "Release" or idle.opt_out or warned is None:
        return False
    return now - warned >= notice_seconds(reclaim) and idle.idle_seconds >= reclaim.after.seconds


def may_release(workload: Workload, due_replicas: int) -> bool:
    """Scaling to zero takes every replica, so every one of them must be due."""
    every_pod = due_replicas >= max(workload.replicas, workload.pods)
    return every_pod and workload.replicas > 0 and not workload.foreign_owner


def budget_refusal(budgets: Iterable[Json], pod: Pod, workload: Workload) -> str:
    """Scaling down bypasses disruption budgets, so they are checked here."""
    for budget in budgets:
        selector = budget["spec"].get("selector")
        covers = selector is not None and selector_matches(selector, pod.meta.labels)
        if covers and budget.get("status", {}).get("disruptionsAllowed", 0) < workload.replicas:
            return f"the disruption budget {budget['metadata']['name']} does not let all replicas stop"
    return ""


def warning(reclaim: Reclaim, idle: IdlePod, workload: Workload, *, dry_run: bool) -> Event:
    held = f"Pod {pod_name(idle.pod)} has not used its GPUs for {format_duration(idle.idle_seconds)}."
    if reclaim.action == "Alert" or dry_run:
        advice = "Stop it if you no longer need them."
    elif idle.opt_out:
        advice = f"It has the annotation {idle.opt_out}, so stopping it is left to you."
    elif workload.foreign_owner:
        advice = f"It belongs to a {workload.foreign_owner}, so stopping it is left to you."
    else:
        every = " on any replica" if workload.replicas > 1 else ""
        advice = (
            f"Unless they are used{every} within {format_duration(notice_seconds(reclaim))}, "
            f"{_outcome(workload, 'will be')}. To prevent that, annotate it {KEEP_ANNOTATION}=true. "
            f"{_how_to_undo(workload)}"
        )
    return Event(ActionReason.GPUS_IDLE, f"{held} {advice}", warning=True)


def released(reclaim: Reclaim, workload: Workload, *, dry_run: bool) -> Event:
    why = f"its GPUs were idle for {format_duration(reclaim.after.seconds)}"
    if dry_run:
        return Event(ActionReason.WOULD_RELEASE, f"Dry run: {_outcome(workload, 'would be')}: {why}.")
    message = f"{_outcome(workload, 'was')}: {why}. {_how_to_undo(workload)}"
    return Event(ActionReason.GPUS_RELEASED, message, warning=True)


def failure(pod: Pod, why: str) -> Event:
    message = f"The GPUs of pod {pod_name(pod)} stay held: {why}."
    return Event(ActionReason.RECLAIM_FAILED, message, warning=True)


def _outcome(workload: Workload, tense: str) -> str:
    verb = {"Pod": "evicted", NOTEBOOKS.name: "stopped"}.get(workload.kind.name, "scaled to zero")
    return f"{workload.kind.name} {'/'.join(workload.meta.key)} {tense} {verb}"


def _how_to_undo(workload: Workload) -> str:
    target = f"-n {workload.meta.namespace} {workload.kind.name.lower()}/{workload.meta.name}"
    if workload.kind.name == "Pod":
        return "To bring it back, create it again, or start your server again from JupyterHub."
    if workload.kind == NOTEBOOKS:
        return f"To bring it back: kubectl annotate {target} {NOTEBOOK_STOPPED}-"
    return f"To bring it back: kubectl scale {target} --replicas={workload.replicas}"
