"""The ways in which a job could be placed, in its order of preference."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from trainwarden.api.job_status import ChosenAccelerator, Target
from trainwarden.decisions.placement.capacity import FreeResources, times
from trainwarden.decisions.placement.groups import NodeFinder, NodeGroup
from trainwarden.decisions.placement.node_index import NodeIndex, NodeSet
from trainwarden.decisions.placement.requests import GpuRequest, Option, PendingJob
from trainwarden.model.cluster import Resources


@dataclass(frozen=True, eq=False)
class Choice:
    """An option on one group of nodes. Workers that must share a node count as one large worker."""

    option: Option
    group: NodeGroup
    requests: Resources
    workers: int
    one_node: bool
    avoid: NodeSet

    @cached_property
    def ready(self) -> NodeSet:
        return self.group.ready & ~self.avoid

    @cached_property
    def accelerator(self) -> ChosenAccelerator:
        return ChosenAccelerator(vendor=self.option.accelerator.vendor, model=self.group.model)

    def is_target(self, target: Target | None) -> bool:
        if not target:
            return False
        ours = self.option.choice, self.option.devices, self.group.terms
        return (target.choice, target.devices, target.node_terms) == ours

    def target(self, avoid: Collection[str]) -> Target:
        return Target(
            choice=self.option.choice,
            node_terms=self.group.terms,
            avoid_nodes=sorted(avoid),
            one_node=self.one_node,
            devices=self.option.devices,
        )


def choices_for(request: GpuRequest, nodes: NodeFinder, empty: FreeResources) -> list[Choice]:
    """At least one. If no node suits, it asks for the first option by the labels that clouds would use."""
    together = request.workers if request.one_node else 1

    def choice(option: Option, group: NodeGroup) -> Choice:
        avoid = nodes.candidates(option, request.workers).unhealthy
        avoid |= nodes.unsafe_for_claims if group.devices else 0
        option = option.claiming(group.devices)
        # The GPUs come first, since they rule out the most nodes.
        requests = times({option.resource: 0, **option.demand.requests}, together)
        return Choice(option, group, requests, request.workers // together, request.one_node, avoid)

    def fits_without(each: Choice, suspects: NodeSet) -> bool:
        others = (each.group.ready | each.group.startable) & ~suspects
        return empty.count(each.requests, others, each.workers) == each.workers

    options, first = request.options, request.options[0]
    choices = [choice(o, group) for o in options for group in nodes.candidates(o, request.workers).groups]
    suspects = nodes.index.named(request.suspect_nodes)
    if suspects and any(fits_without(each, suspects) for each in choices):
        return [replace(each, avoid=each.avoid | suspects) for each in choices]
    return choices or [choice(first, nodes.unseen_group(first, request.workers))]


class Targets:
    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._made: dict[tuple[Choice, NodeSet], Target] = {}

    def choose(
        self,
        job: PendingJob,
        choice: Choice,
        avoid: NodeSet,
        *,
        needs: NodeSet = 0,
        must_avoid: NodeSet = 0,
        keep: bool = False,
    ) -> Target:
        """Its present target if that will do, since a new one takes a new Job."""
        if (needs or keep) and job.target and choice.is_target(job.target):
            avoided = self._index.named(frozenset(job.target.avoid_nodes))
            if not (avoided & needs or must_avoid & ~avoided):
                return job.target
        if (choice, avoid) not in self._made:
            self._made[choice, avoid] = choice.target(self._index.names(avoid | choice.avoid))
        return self._made[choice, avoid]
