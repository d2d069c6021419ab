"""Picks the provider that a pool's settings name."""

from dataclasses import dataclass

from trainwarden.api.pools import PoolProvider
from trainwarden.clients.identity import Identity
from trainwarden.clients.pools.aks import AksPool
from trainwarden.clients.pools.autoscaler import AutoscalerPool
from trainwarden.clients.pools.gke import GkePool
from trainwarden.clients.pools.interface import PoolClient
from trainwarden.clients.pools.redfish import RedfishPool
from trainwarden.clients.pools.webhook import WebhookPool
from trainwarden.clients.secrets import Secrets


@dataclass(frozen=True)
class Providers:
    secrets: Secrets
    identity: Identity
    # Not settings of a GPUMonitor: whoever chooses these gets the operator's cloud tokens.
    gke_url: str = "https://container.googleapis.com"
    compute_url: str = "https://compute.googleapis.com"
    azure_url: str = "https://management.azure.com"

    def open(self, settings: PoolProvider, monitor: str) -> PoolClient:
        """Does no I/O. Keep the pool while its settings last: it remembers what `inspect` was shown."""
        if settings.webhook:
            return WebhookPool(settings.webhook, monitor, self.secrets)
        if settings.redfish:
            return RedfishPool(settings.redfish, self.secrets)
        if settings.gke:
            return GkePool(settings.gke, self.identity, self.gke_url, self.compute_url)
        if settings.aks:
            return AksPool(settings.aks, self.identity, self.azure_url)
        # Also for a provider that only a newer operator knows: this one then touches no node.
        return AutoscalerPool()
