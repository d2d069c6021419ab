"""Reads the GPUs that DRA drivers offer, and the claims on them, as far as the user may."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from trainwarden.api.base import Json
from trainwarden.api.meta import Key
from trainwarden.api.names import Kind
from trainwarden.cli.plugin.session import Session
from trainwarden.clients.kube import ApiError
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

_T = TypeVar("_T")


@dataclass(frozen=True)
class DraObjects:
    """Each is None where the cluster has no such API, or the user may not list it."""

    slices: Sequence[ResourceSlice] | None
    classes: Sequence[DeviceClass] | None
    claims: Sequence[ResourceClaim] | None
    taint_rules: Sequence[TaintRule] = ()

    @cached_property
    def claims_on(self) -> Mapping[str, Sequence[ResourceClaim]]:
        return claims_by_node(self.claims or ())

    def nodes(self, nodes: Iterable[Node]) -> list[Node]:
        slices = defaultdict(list)
        for each in self.slices or ():
            slices[each.node].append(each)
        claims, rules = self.claims_on, self.taint_rules
        return [node_with_slices(n, slices[n.name], claims.get(n.name, ()), rules) for n in nodes]

    def pods(self, pods: Iterable[Pod], nodes: Iterable[Node]) -> list[Pod]:
        """`nodes` must have their slices."""
        claims: dict[Key, ResourceClaim] = {claim.meta.key: claim for claim in self.claims or ()}
        by_name = {node.name: node for node in nodes}
        return [
            pod_with_claims(pod, its, by_name, self.classes or ())
            for pod in pods
            for its in [[claims.get((pod.meta.namespace, name)) for name in pod.device_claims]]
        ]


async def read(session: Session, namespace: str = "") -> DraObjects:
    return DraObjects(
        await slices(session),
        await _list(session, DEVICE_CLASSES, DeviceClass.from_body),
        await _list(session, RESOURCE_CLAIMS, ResourceClaim.from_body, namespace),
        [rule for kind in TAINT_RULES for rule in await _list(session, kind, TaintRule.from_body) or ()],
    )


async def nodes_with_devices(session: Session) -> list[Node]:
    return (await read(session)).nodes(await session.nodes())


async def slices(session: Session) -> list[ResourceSlice] | None:
    return await _list(session, RESOURCE_SLICES, ResourceSlice.from_body)


async def _list(
    session: Session, kind: Kind, parse: Callable[[Json], _T | None], namespace: str = ""
) -> list[_T] | None:
    try:
        return [each async for body in session.kube.list(kind, namespace) if (each := parse(body))]
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None
