"""Finds the node of an exporter whose series name only its pod."""

import logging
from collections.abc import Mapping

from trainwarden.api.names import PODS
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.decisions.monitor.attribution import unambiguous

log = logging.getLogger(__name__)

_LIFETIME = 600
_REST = 20


class ExporterDirectory:
    """The nodes of the pods that series name in place of a node. Pods are listed only if there are such."""

    def __init__(self, kube: Kube) -> None:
        self.nodes: Mapping[str, str] = {}
        self._kube = kube
        self._asked: set[str] = set()
        self._listed = 0.0

    async def learn(self, unplaced: set[str], now: float) -> bool:
        """Whether `nodes` has changed."""
        age = now - self._listed
        if not (unplaced - self._asked and age > _REST) and not (self._asked and age > _LIFETIME):
            return False
        self._listed, wanted = now, unplaced | set(self.nodes)
        pairs = []
        try:
            async for pod in self._kube.list(PODS, fields="status.phase=Running"):
                aliases = {pod["metadata"]["name"], pod["status"].get("podIP", "")} & wanted
                pairs += [(alias, pod["spec"].get("nodeName", "")) for alias in aliases]
        except ApiError as error:
            log.warning("exporters' pods could not be listed: %s", error)
            return False
        before, self.nodes, self._asked = self.nodes, unambiguous(pairs), wanted
        return before != self.nodes
