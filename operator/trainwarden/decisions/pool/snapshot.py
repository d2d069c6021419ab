"""The snapshot that a pool is planned from."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from trainwarden.api.monitor_spec import GPUMonitorSpec, Pool
from trainwarden.api.monitor_status import Growth, NodeShape
from trainwarden.decisions.monitor.observation import Observation
from trainwarden.decisions.pool.steps import LONGEST_BACK_OFF, FindPods, Pause, Topic
from trainwarden.decisions.scheduling import has_labels
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.node_contents import NodeContents
from trainwarden.model.pool_replies import Inventory
from trainwarden.model.power import PowerMark, Stage, mark_of

START_TIMEOUT = 15 * 60  # to boot, join and install drivers
_FIRST_BACK_OFF = 5 * 60


@dataclass(frozen=True)
class PoolSnapshot:
    name: str
    spec: GPUMonitorSpec
    now: float
    cluster: Sequence[Node]
    pods: Sequence[Pod]  # all that hold GPUs or wait for them, and perhaps others
    seen: Observation
    watched_since: float  # what pods did before then, nobody saw
    pod_changes: Mapping[str, float]  # when a pod last took or left each node's GPUs
    new_id: Callable[[], str]
    inventory: Inventory | None = None
    rivals: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # other pools' node selectors
    promised: Sequence[Node] = ()  # what other pools have decided to bring
    not_joining: bool = False  # the machines that are starting have been so for too long
    growth: Growth | None = None
    shape: NodeShape | None = None
    pauses: Mapping[Topic, Pause] = field(default_factory=dict)
    listings: Mapping[str, NodeContents] = field(default_factory=dict)  # taken since the last write
    found: Mapping[FindPods, Sequence[Pod]] = field(default_factory=dict)  # likewise
    unrecorded: Sequence[Pod] = ()  # they may have left data on their nodes, and may be gone
    recording_since: float = 0  # what pods wrote before then is known only if it was recorded earlier

    @property
    def pool(self) -> Pool:
        assert self.spec.pool, "only a monitor with a pool is planned"
        return self.spec.pool

    @cached_property
    def selected(self) -> list[Node]:
        return selected_nodes(self.spec, self.cluster)

    @cached_property
    def members(self) -> list[Node]:
        strangers = self.inventory.strangers if self.inventory else frozenset()
        return [node for node in self.selected if node.name not in strangers]

    @cached_property
    def marked(self) -> list[tuple[Node, PowerMark]]:
        marks = ((node, mark_of(node)) for node in self.selected if node.parked)
        return [(node, mark) for node, mark in marks if mark and mark.monitor == self.name]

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
    def floor(self) -> int:
        return max(self.pool.min_nodes, self.inventory.min_size if self.inventory else 0)

    def listing(self, node: str) -> NodeContents | None:
        """With the pods that no longer need the node set apart."""
        if (listing := self.listings.get(node)) is None:
            return None
        # An evicted pod ends a moment before its kubelet removes it. Without power, it would stay for good.
        present = (
            one for one in listing.residents if not one.pod.finished or (one.pod.meta.deleted or 0) > self.now
        )
        finished = (one.pod for one in listing.residents if one.pod.finished)
        return replace(listing, residents=tuple(present), finished=tuple(finished))

    def last_held(self, node: str) -> float:
        return self.pod_changes.get(node, self.watched_since)

    def at(self, *stages: Stage) -> list[tuple[Node, PowerMark]]:
        return [(node, mark) for node, mark in self.marked if mark.stage in stages]

    def quiet_seconds(self, node: Node) -> float:
        """For how long the node was seen with every GPU quiet and none held; 0 if that is not so now."""
        use = self.seen.nodes.get(node.name)
        if (
            not use
            or not node.ready
            or node.name in self.holders
            or not self.seen.current(self.spec, self.now)
        ):
            return 0
        return use.quiet_seconds(max(self.last_held(node.name), node.ready_changed, node.meta.created))

    def gpu_with_memory_in_use(self, node: Node) -> str:
        use = self.seen.nodes.get(node.name)
        gpus = use.gpus.items() if use and node.ready else ()
        return min((device.name for device, gpu in gpus if gpu.memory_in_use), default="")

    def paused(self, *topics: Topic) -> Pause | None:
        pauses = (self.pauses.get(topic) for topic in topics)
        return next((pause for pause in pauses if pause and self.now < pause.until), None)

    def back_off(
        self, topic: Topic, message: str, trouble: str = "", first: float = _FIRST_BACK_OFF
    ) -> Pause:
        """Twice as long as the last pause, if that has only just ended."""
        last = self.pauses.get(topic)
        seconds = 2 * last.seconds if last and last.matters(self.now) else 0
        return Pause(topic, self.now, min(LONGEST_BACK_OFF, max(first, seconds)), message, trouble)

    @property
    def recheck_seconds(self) -> float:
        return min(_FIRST_BACK_OFF, self.spec.pool_idle_seconds)


def in_service(node: Node) -> bool:
    return node.ready and not (node.unschedulable or node.parked or node.meta.deleted)


def selected_nodes(spec: GPUMonitorSpec, cluster: Iterable[Node]) -> list[Node]:
    """A pool's nodes count even without GPUs: their drivers may be installing."""
    chosen = (node for node in cluster if has_labels(node.meta.labels, spec.node_selector))
    return sorted(
        (node for node in chosen if spec.pool or node.gpus or "nvidia.com/gpu.count" in node.meta.labels),
        key=lambda node: node.name,
    )
