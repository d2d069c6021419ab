"""Caches the objects of Dynamic Resource Allocation, and keeps their GPUs on the cached nodes and pods."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from trainwarden.api.meta import Key
from trainwarden.decisions.dra import claims_by_node, node_with_slices, pod_with_claims
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.dra import (
    DEVICE_CLASSES,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
    TAINT_RULES,
    DeviceClass,
    ResourceClaim,
    ResourceSlice,
    TaintRule,
)
from trainwarden.runtime.store import OptionalStore, Store


class DraCache:
    """It knows nothing unless it can read the slices, classes and claims: else every GPU could seem free."""

    def __init__(self, nodes: Store[Node], pods: Store[Pod]) -> None:
        self._nodes, self._pods, self._is_readable = nodes, pods, False
        self._slices = OptionalStore(RESOURCE_SLICES, ResourceSlice.from_body, self._access_changed)
        self._classes = OptionalStore(DEVICE_CLASSES, DeviceClass.from_body, self._access_changed)
        self._claims = OptionalStore(RESOURCE_CLAIMS, ResourceClaim.from_body, self._access_changed)
        self.needed: Sequence[OptionalStore[Any]] = self._slices, self._classes, self._claims
        self.taint_rules = [OptionalStore(k, TaintRule.from_body, self._rules_changed) for k in TAINT_RULES]
        self.stores: list[Store[Any]] = [*self.needed, *self.taint_rules]
        self._rules: list[TaintRule] = []
        self._slices_of = self._slices.index(lambda each: each.node)
        self._claims_on = self._claims.index(lambda claim: claim.node or None)
        self._shared = self._claims.index(lambda claim: None if claim.is_one_pods else "all")
        self._users_of = pods.multi_index(_claim_keys)
        self._listeners: list[Callable[[str], None]] = []
        nodes.complete, pods.complete = self._with_slices, self.with_claims
        self._slices.subscribe(self._slice_changed)
        self._classes.subscribe(lambda *_: self._refresh_all() if self._is_readable else None)
        for store in self.taint_rules:
            store.subscribe(lambda *_: self._rules_changed())
        self._claims.subscribe(self._claim_changed)
        nodes.subscribe(self._node_changed)

    def subscribe(self, listener: Callable[[str], None]) -> None:
        """Calls it with a node whose claims have changed, or with "" when the classes have."""
        self._listeners.append(listener)

    @property
    def classes(self) -> list[DeviceClass]:
        return list(self._classes) if self._is_readable else []

    def claims_on(self, node: str) -> list[ResourceClaim]:
        """Those that hold GPUs."""
        return self._claims_on(node) if self._is_readable else []

    def claims_by_node(self) -> dict[str, list[ResourceClaim]]:
        return claims_by_node(self._claims if self._is_readable else ())

    def shared_claims_by_node(self) -> dict[str, list[ResourceClaim]]:
        """Those that several pods have, or none."""
        return claims_by_node(self._shared("all") if self._is_readable else ())

    def with_claims(self, pod: Pod) -> Pod:
        if pod.node and not (pod.device_claims or pod.demand_without_claims):
            return pod
        found = (self._claims.get((pod.meta.namespace, name)) for name in pod.device_claims)
        claims = [claim if self._is_readable else None for claim in found]
        # A claim is released as its pod ends, and that may be seen first.
        known = self._pods.get(pod.meta.key)
        is_released = not any(claim and claim.devices for claim in claims)
        if is_released and pod.node and known and known.meta.uid == pod.meta.uid and known.devices:
            return replace(
                pod,
                demand=known.demand,
                demand_without_claims=known.demand_without_claims,
                devices=known.devices,
            )
        nodes = {claim.node: self._nodes.get(("", claim.node)) for claim in claims if claim}
        return pod_with_claims(pod, claims, nodes, self.classes)

    def _with_slices(self, node: Node) -> Node:
        slices = self._slices_of(node.name) if self._is_readable else []
        return node_with_slices(node, slices, self.claims_on(node.name), self._rules)

    def _access_changed(self) -> None:
        if self._is_readable != all(store.is_readable for store in self.needed):
            self._is_readable = not self._is_readable
            self._refresh_all()

    def _rules_changed(self) -> None:
        served = next((store for store in self.taint_rules if store.is_readable), ())
        if (rules := list(served)) != self._rules:
            self._rules = rules
            self._refresh_all()

    def _refresh_all(self) -> None:
        for store in (self._nodes, self._pods):
            for key in [each.meta.key for each in store]:
                store.refresh(key)
        self._notify("")

    def _slice_changed(self, *versions: ResourceSlice | None) -> None:
        for node in {each.node for each in versions if each} if self._is_readable else ():
            self._nodes.refresh(("", node))

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if not (self._is_readable and (claim := new or old)):
            return
        nodes = {each.node for each in (old, new) if each and each.node}
        for node in nodes:
            self._nodes.refresh(("", node))
        self._refresh_users([claim])
        for node in nodes:
            self._notify(node)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and new.devices != (old.devices if old else ()):
            self._refresh_users(self.claims_on(new.name))

    def _refresh_users(self, claims: Iterable[ResourceClaim]) -> None:
        for pod in (pod for claim in claims for pod in self._users_of(claim.meta.key)):
            self._pods.refresh(pod.meta.key)

    def _notify(self, node: str) -> None:
        for listener in self._listeners:
            listener(node)


def _claim_keys(pod: Pod) -> set[Key]:
    return {(pod.meta.namespace, name) for name in pod.device_claims if name}
