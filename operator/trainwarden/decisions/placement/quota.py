"""Hands out each namespace's ResourceQuotas in the queue's order.

Left to admission, the next job would be whichever the Job controller retries first, after a back-off of
up to a minute.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from trainwarden.api.base import Json
from trainwarden.decisions.placement.requests import Option, PendingJob
from trainwarden.decisions.scheduling import meets
from trainwarden.model.cluster import Pod, Resources, pod_requests
from trainwarden.model.gpu_types import gpu_type
from trainwarden.model.policies import LimitRange, Quota
from trainwarden.model.usage import Lifetime, lifetime_of

_Item = tuple[str, str]  # a quota's name, and one of its limits
_Need = Mapping[_Item, float]

_STANDARD = ("cpu", "memory", "ephemeral-storage")
_KNOWN_SCOPES = {"Terminating", "NotTerminating", "BestEffort", "NotBestEffort", "PriorityClass"}
_TOLERANCE = 1e-6


@dataclass
class NamespaceQuotas:
    quotas: Sequence[Quota]
    defaults: Sequence[LimitRange]
    pods: Sequence[Pod]  # the workers and GPU holders, also those that have only just ended
    waiting: int = 0  # the length of its line
    _needs: dict[tuple[str, int, str, str], _Need] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._hard = {(q.meta.name, name): amount for q in self.quotas for name, amount in q.hard.items()}
        used = {(q.meta.name, name): amount for q in self.quotas for name, amount in q.used.items()}
        # What admission would still let in.
        self._unused = {item: amount - used.get(item, 0) for item, amount in self._hard.items()}
        # What no earlier job in the queue has a claim to.
        self._unclaimed = dict(self._unused)
        finite = [pod for pod in self.pods if lifetime_of(pod.meta) is not Lifetime.LASTING]
        returning = Counter[str]()
        for pod in finite:
            returning.update(_usage(pod.demand.requests, {}))
        # What will be unused once all Jobs have ended. Limits are not cached, so all of those may return.
        self._eventual = {
            item: self._hard[item] if finite and item[1].startswith("limits.") else left + returning[item[1]]
            for item, left in self._unused.items()
        }

    def expect_pods(self, job: PendingJob, option: Option) -> None:
        """For a Job whose pods are being created right now."""
        _subtract(self._unused, self._need(job, option), job.request.workers - job.pods)
        _subtract(self._eventual, self._need(job, option), job.pods - job.request.workers)

    def reclaim(self, job: PendingJob, option: Option) -> None:
        """The quota of pods that only wait, or are stopping, is handed out again in the queue's order."""
        _subtract(self._unclaimed, self._need(job, option), -job.pods - job.old_pods)

    def exceeded(self, job: PendingJob, option: Option) -> str:
        return self._lacking(self._unclaimed, job, option, job.request.workers)

    def wait_for(self, job: PendingJob, options: Iterable[Option]) -> None:
        """Keeps later jobs from taking the quota bit by bit, if waiting is sure to bring enough of it."""
        workers = job.request.workers
        for option in options:
            if not any(self._lacking(each, job, option, workers) for each in (self._hard, self._eventual)):
                _subtract(self._unclaimed, self._need(job, option), workers)
                return

    def take(self, job: PendingJob, option: Option) -> str:
        """Returns what is lacking, if the quota is not the job's, or is not yet unused."""
        if lacking := self.exceeded(job, option):
            return lacking
        need, missing = self._need(job, option), job.request.workers - job.pods
        lacking = self._lacking(self._unused, job, option, missing) if missing else ""
        _subtract(self._unclaimed, need, job.request.workers)
        _subtract(self._unused, need, missing)
        # The pods of a new Job are created one by one, and may be counted twice meanwhile.
        return "" if job.target and not job.refused_by_quota else lacking

    def _lacking(self, left: _Need, job: PendingJob, option: Option, pods: int) -> str:
        """In the words of admission, without the amount in use, which changes all the time."""
        for item, amount in self._need(job, option).items():
            if amount * pods > left[item] + _TOLERANCE:
                (quota, name), total = item, amount * job.request.workers
                requested, limited = _quantity(name, total), _quantity(name, self._hard[item])
                shared = "" if total > self._hard[item] else ", which other pods use or wait for"
                return f"exceeded quota: {quota}, requested: {name}={requested}, limited: {limited}{shared}"
        return ""

    def _need(self, job: PendingJob, option: Option) -> _Need:
        """Of one pod."""
        priority_class = job.request.priority.class_name
        if (key := (job.request.digest, option.choice, option.resource, priority_class)) not in self._needs:
            requests = pod_requests(self._with_defaults(option.quota_spec, limits_only=False))
            requests = option.renamed(requests, option.resource)
            usage = _usage(requests, pod_requests(self._with_defaults(option.quota_spec, limits_only=True)))
            scopes = {
                "Terminating" if "activeDeadlineSeconds" in option.quota_spec else "NotTerminating": "",
                "NotBestEffort" if requests.get("cpu") or requests.get("memory") else "BestEffort": "",
            } | ({"PriorityClass": priority_class} if priority_class else {})
            self._needs[key] = {
                (quota.meta.name, name): usage[name]
                for quota in self.quotas
                if all(each["key"] in _KNOWN_SCOPES and meets(scopes, each) for each in quota.scopes)
                for name in quota.hard
                if usage.get(name)
            }
        return self._needs[key]

    def _with_defaults(self, pod: Json, *, limits_only: bool) -> Json:
        def completed(container: Json) -> Json:
            own = container.get("resources") or {}
            limits = own.get("limits") or {}
            requests = limits | (own.get("requests") or {})
            for each in self.defaults:
                requests, limits = each.requests | requests, each.limits | limits
            return container | {"resources": {"requests": limits if limits_only else requests}}

        return {part: list(map(completed, pod.get(part, []))) for part in ("initContainers", "containers")}


def quotas_by_namespace(
    quotas: Iterable[Quota], defaults: Iterable[LimitRange], *pods: Iterable[Pod]
) -> dict[str, NamespaceQuotas]:
    parts: defaultdict[str, tuple[list[Quota], list[LimitRange], list[Pod]]] = defaultdict(
        lambda: ([], [], [])
    )
    for quota in sorted(quotas, key=lambda quota: quota.meta.name):
        parts[quota.meta.namespace][0].append(quota)
    for each in defaults:
        if each.meta.namespace in parts:
            parts[each.meta.namespace][1].append(each)
    for pod in chain(*pods) if parts else ():
        if pod.meta.namespace in parts and not pod.finished:
            parts[pod.meta.namespace][2].append(pod)
    return {namespace: NamespaceQuotas(*each) for namespace, each in parts.items()}


def _usage(requests: Resources, limits: Resources) -> dict[str, float]:
    """Under each name by which a quota can limit it."""

    def entries() -> Iterator[tuple[str, float]]:
        for name, amount in requests.items():
            if gpus := gpu_type(name):
                yield f"{gpus.device_class}.deviceclass.resource.k8s.io/devices", amount
                yield "count/resourceclaims.resource.k8s.io", 1
            yield f"requests.{name}", amount
            if name in _STANDARD or name.startswith("hugepages-"):
                yield name, amount
        yield from ((f"limits.{name}", limits[name]) for name in _STANDARD if name in limits)

    return {"pods": 1, "count/pods": 1, **dict(entries())}


def _subtract(left: dict[_Item, float], need: _Need, pods: int) -> None:
    for item, amount in need.items():
        left[item] -= amount * pods


def _quantity(name: str, amount: float) -> str:
    is_bytes = name.endswith(("memory", "storage")) or "hugepages-" in name
    return f"{amount / 2**30:g}Gi" if is_bytes else f"{amount:g}"
