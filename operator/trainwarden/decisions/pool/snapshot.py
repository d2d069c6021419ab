"""The snapshot that a monitor's pool is planned from, and its status made of."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from trainwarden.api.monitor_reasons import Failure
from trainwarden.api.monitor_spec import GPUMonitorSpec, Pool
from trainwarden.api.monitor_status import Growth, NodeShape
from trainwarden.decisions.dra import held_apart
from trainwarden.decisions.monitor.observation import Observation
from trainwarden.decisions.monitor.usage import NodeUse
from trainwarden.decisions.pool.steps import LONGEST_BACK_OFF, ListPods, Pause, PauseKey
from trainwarden.decisions.reporting import ConditionUpdate
from trainwarden.decisions.scheduling import free_on, has_labels, less
from trainwarden.model.cluster import Node, Pod, Resources
from trainwarden.model.dra import ResourceClaim
from trainwarden.model.node_contents import NodeContents
from trainwarden.model.pool_replies import Inventory
from trainwarden.model.power import PowerState, Stage, power_state_of

START_TIMEOUT = 15 * 60  # to boot, join and install drivers
_FIRST_BACK_OFF = 5 * 60


@dataclass(frozen=True)
class PoolSnapshot:
    name: str
    spec: GPUMonitorSpec
    now: float
    cluster: Sequence[Node]
    pods: Sequence[Pod]  # all that hold GPUs or wait for them, and perhaps others
    observation: Observation
    watched_since: float  # what pods did before then is unknown
    pod_changes: Mapping[str, float]  # when a pod last took or left each node's GPUs
    new_id: Callable[[], str]
    inventory: Inventory | None = None
    other_pools: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # and their node selectors
    expected_nodes: Sequence[Node] = ()  # those that other pools are starting or adding
    provider_problem: ConditionUpdate | None = None  # what inspecting the pool ran into
    growth: Growth | None = None
    shape: NodeShape | None = None
    pauses: Mapping[PauseKey, Pause] = field(default_factory=dict)
    node_contents: Mapping[str, NodeContents] = field(default_factory=dict)  # listed since the last write
    listed_pods: Mapping[ListPods, Sequence[Pod]] = field(default_factory=dict)  # likewise
    pending_writers: Sequence[Pod] = ()  # may have left data that their node's annotation lacks
    tracking_since: float = 0  # what pods wrote before then is known only from older annotations
    claims: Mapping[str, Sequence[ResourceClaim]] = field(default_factory=dict)  # that hold GPUs, by node

    @property
    def pool(self) -> Pool:
        assert self.spec.pool, "only a monitor with a pool is planned"
        return self.spec.pool

    @cached_property
    def selected(self) -> list[Node]:
        return selected_nodes(self.spec, self.cluster)

    @cached_property
    def members(self) -> list[Node]:
        non_members = self.inventory.non_members if self.inventory else frozenset()
        return [node for node in self.selected if node.name not in non_members]

    @cached_property
    def scaled_down(self) -> list[tuple[Node, PowerState]]:
        """The nodes that this monitor is turning off, has turned off, or is starting."""
        states = ((node, power_state_of(node)) for node in self.selected if node.is_scaled_down)
        return [(node, power) for node, power in states if power and power.monitor == self.name]

    @cached_property
    def holders(self) -> Mapping[str, Sequence[Pod]]:
        by_node = defaultdict(list)
        for pod in self.pods:
            if pod.node and pod.wants_gpus:
                by_node[pod.node].append(pod)
        return dict(by_node)

    @cached_property
    def working(self) -> list[Node]:
        """The members that count towards `minNodes`."""
        return [node for node in self.members if in_service(node) and node.gpus]

    @property
    def min_nodes(self) -> int:
        return max(self.pool.min_nodes, self.inventory.min_size if self.inventory else 0)

    def contents_of(self, node: str) -> NodeContents | None:
        """With the pods that no longer need the node set apart."""
        if (contents := self.node_contents.get(node)) is None:
            return None
        # An evicted pod ends a moment before its kubelet removes it. Without power, it would stay for good.
        present = (p for p in contents.pods if not p.pod.finished or (p.pod.meta.deleted or 0) > self.now)
        finished = (one.pod for one in contents.pods if one.pod.finished)
        return replace(contents, pods=tuple(present), finished=tuple(finished))

    def is_held(self, node: Node) -> bool:
        return node.name in self.holders or node.name in self.claims

    def free_on(self, node: Node) -> Resources:
        """Beside the pods and claims that hold GPUs there."""
        apart = held_apart(self.claims.get(node.name, ()), node)
        return less(free_on(node, self.holders.get(node.name, ())), apart)

    def last_held(self, node: str) -> float:
        return self.pod_changes.get(node, self.watched_since)

    def in_stage(self, *stages: Stage) -> list[tuple[Node, PowerState]]:
        return [(node, power) for node, power in self.scaled_down if power.stage in stages]

    def use_of(self, node: Node) -> NodeUse | None:
        """None unless the latest round has read it, and is still fresh."""
        is_fresh = self.observation.is_fresh(self.spec, self.now)
        return self.observation.nodes.get(node.name) if is_fresh else None

    def quiet_seconds(self, node: Node) -> float:
        """For how long the node was seen with every GPU quiet and none held; 0 if that is not so now."""
        if not (use := self.use_of(node)) or not node.ready or node.name in self.holders:
            return 0
        return use.quiet_seconds(max(self.last_held(node.name), node.ready_changed, node.meta.created))

    def is_idle(self, node: Node) -> bool:
        return self.quiet_seconds(node) >= self.spec.pool_idle_seconds

    def gpu_with_memory_in_use(self, node: Node) -> str:
        use = self.observation.nodes.get(node.name)
        gpus = use.gpus.items() if use and node.ready else ()
        return min((device.name for device, gpu in gpus if gpu.memory_in_use), default="")

    def paused(self, *keys: PauseKey) -> Pause | None:
        pauses = (self.pauses.get(key) for key in keys)
        return next((pause for pause in pauses if pause and self.now < pause.until), None)

    def back_off(
        self, key: PauseKey, message: str, not_ready: Failure | None = None, first: float = _FIRST_BACK_OFF
    ) -> Pause:
        """Twice as long as the last pause, if that has only just ended."""
        last = self.pauses.get(key)
        seconds = 2 * last.seconds if last and last.is_recent(self.now) else 0
        return Pause(key, self.now, min(LONGEST_BACK_OFF, max(first, seconds)), message, not_ready)

    @property
    def recheck_seconds(self) -> float:
        return min(_FIRST_BACK_OFF, self.spec.pool_idle_seconds)


def in_service(node: Node) -> bool:
    return node.ready and not (node.unschedulable or node.is_scaled_down or node.meta.deleted)


def selected_nodes(spec: GPUMonitorSpec, cluster: Iterable[Node]) -> list[Node]:
    """A pool's nodes count even without GPUs: their drivers may be installing."""
    chosen = (node for node in cluster if has_labels(node.meta.labels, spec.node_selector))
    nodes = (n for n in chosen if spec.pool or n.installed_gpus or "nvidia.com/gpu.count" in n.meta.labels)
    return sorted(nodes, key=lambda node: node.name)
