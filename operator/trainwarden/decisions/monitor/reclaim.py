"""Warns about workloads that hold GPUs idle, and then frees the GPUs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from trainwarden.api.base import Json, format_duration
from trainwarden.api.monitor_spec import Reclaim
from trainwarden.api.names import KEEP_ANNOTATION
from trainwarden.decisions.monitor.observation import Observation
from trainwarden.decisions.monitor.opt_outs import is_kept, pod_opt_out
from trainwarden.decisions.reporting import Event, pod_name
from trainwarden.decisions.scheduling import selector_matches
from trainwarden.model.cluster import Pod
from trainwarden.model.workloads import NOTEBOOK_STOPPED, NOTEBOOKS, Workload


@dataclass(frozen=True, slots=True)
class Idler:
    pod: Pod
    idle_seconds: float
    opt_out: str = ""  # an autoscaler's annotation, for which it is only warned


def notice_seconds(reclaim: Reclaim) -> float:
    after, notice = reclaim.after.seconds, reclaim.warn_before.seconds
    return notice if notice < after else after / 2


def idlers(reclaim: Reclaim, pods: Iterable[Pod], seen: Observation) -> list[Idler]:
    """The pods that have been idle long enough for a warning, longest first."""
    found = []
    for pod in pods:
        meta, holding = pod.meta, seen.holdings.get(pod.meta.key)
        exempt = pod.training_job or is_kept(meta.annotations) or pod.belongs_to_node or _reserves(pod)
        if (
            exempt
            or meta.deleted
            or pod.finished
            or not pod.demand.gpus
            or not holding
            or holding.uid != meta.uid
        ):
            continue
        if (holding.idle_seconds or 0) >= reclaim.after.seconds - notice_seconds(reclaim):
            found.append(Idler(pod, holding.idle_seconds or 0, pod_opt_out(pod, seen.time)))
    return sorted(found, key=lambda idler: -idler.idle_seconds)


def _reserves(pod: Pod) -> bool:
    """KAI's and Run:ai's reservation pods hold a GPU for other pods, which ask for fractions of it."""
    meta = pod.meta
    return meta.namespace in ("kai-resource-reservation", "runai-reservation") or (
        not meta.owner and meta.name.startswith("gpu-reservation-")
    )


def applies(reclaim: Reclaim, namespace_labels: Mapping[str, str], workload: Workload) -> bool:
    return selector_matches(reclaim.namespace_selector.to_json(), namespace_labels) and not workload.kept


def is_due(reclaim: Reclaim, idler: Idler, warned: float | None, now: float) -> bool:
    """However long it has been idle, nobody loses a pod without the full notice."""
    return (
        reclaim.action == "Release"
        and not idler.opt_out
        and warned is not None
        and now - warned >= notice_seconds(reclaim)
        and idler.idle_seconds >= reclaim.after.seconds
    )


def may_release(workload: Workload, due_replicas: int) -> bool:
    """Scaling to zero takes every replica, so every one of them must be due."""
    every_pod = due_replicas >= max(workload.replicas, workload.pods)
    return every_pod and workload.replicas > 0 and not workload.foreign_owner


def budget_refusal(budgets: Iterable[Json], pod: Pod, workload: Workload) -> str:
    """Scaling down passes disruption budgets by, so we ask them ourselves."""
    for budget in budgets:
        selector, allowed = (
            budget["spec"].get("selector"),
            budget.get("status", {}).get("disruptionsAllowed", 0),
        )
        if (
            selector is not None
            and selector_matches(selector, pod.meta.labels)
            and allowed < workload.replicas
        ):
            return f"the disruption budget {budget['metadata']['name']} does not let all replicas stop"
    return ""


def warning(reclaim: Reclaim, idler: Idler, workload: Workload, *, dry_run: bool) -> Event:
    held = f"Pod {pod_name(idler.pod)} has not used its GPUs for {format_duration(idler.idle_seconds)}."
    if reclaim.action == "Alert" or dry_run:
        sequel = "Stop it if you no longer need them."
    elif idler.opt_out:
        sequel = f"It has the annotation {idler.opt_out}, so stopping it is left to you."
    elif workload.foreign_owner:
        sequel = f"It belongs to a {workload.foreign_owner}, so stopping it is left to you."
    else:
        every = " on any replica" if workload.replicas > 1 else ""
        sequel = (
            f"Unless they are used{every} within {format_duration(notice_seconds(reclaim))}, "
            f"{_fate(workload, 'will be')}. To prevent that, annotate it {KEEP_ANNOTATION}=true. "
            f"{_way_back(workload)}"
        )
    return Event("GPUsIdle", f"{held} {sequel}", warning=True)


def released(reclaim: Reclaim, workload: Workload, *, dry_run: bool) -> Event:
    why = f"its GPUs were idle for {format_duration(reclaim.after.seconds)}"
    if dry_run:
        return Event("WouldRelease", f"Dry run: {_fate(workload, 'would be')}: {why}.")
    return Event("GPUsReleased", f"{_fate(workload, 'was')}: {why}. {_way_back(workload)}", warning=True)


def _fate(workload: Workload, tense: str) -> str:
    verb = {"Pod": "evicted", NOTEBOOKS.name: "stopped"}.get(workload.kind.name, "scaled to zero")
    return f"{workload.kind.name} {'/'.join(workload.meta.key)} {tense} {verb}"


def _way_back(workload: Workload) -> str:
    target = f"-n {workload.meta.namespace} {workload.kind.name.lower()}/{workload.meta.name}"
    if workload.kind.name == "Pod":
        return "To bring it back, create it again, or start your server again from JupyterHub."
    if workload.kind == NOTEBOOKS:
        return f"To bring it back: kubectl annotate {target} {NOTEBOOK_STOPPED}-"
    return f"To bring it back: kubectl scale {target} --replicas={workload.replicas}"
