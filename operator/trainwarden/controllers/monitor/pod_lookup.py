"""Finds the node of an exporter whose series name only its pod."""

import logging
from collections.abc import Mapping, Set

from trainwarden.api.names import PODS
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.decisions.monitor.attribution import unambiguous

log = logging.getLogger(__name__)

_RESYNC_SECONDS = 600
_MIN_SECONDS_BETWEEN_LISTS = 20


class PodLookup:
    def __init__(self, kube: Kube) -> None:
        self.nodes: Mapping[str, str] = {}  # by a pod's name or address
        self._kube = kube
        self._asked: Set[str] = set()
        self._listed_at = 0.0

    async def refresh(self, unknown: Set[str], now: float) -> None:
        """Lists pods only if there are new names or addresses to find, or the last answer is old."""
        age = now - self._listed_at
        has_new = unknown - self._asked and age > _MIN_SECONDS_BETWEEN_LISTS
        if not has_new and not (self._asked and age > _RESYNC_SECONDS):
            return
        self._listed_at, wanted = now, {*unknown, *self.nodes}
        pairs = []
        try:
            async for pod in self._kube.list(PODS, fields="status.phase=Running"):
                aliases = {pod["metadata"]["name"], pod["status"].get("podIP", "")} & wanted
                pairs += [(alias, pod["spec"].get("nodeName", "")) for alias in aliases]
        except ApiError as error:
            log.warning("exporters' pods could not be listed: %s", error)
        else:
            self.nodes, self._asked = unambiguous(pairs), wanted
