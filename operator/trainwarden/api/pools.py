"""The settings of each pool provider, from a GPUMonitor's `spec.pool`."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from trainwarden.api.base import Model, rules

PROVIDERS = ("webhook", "redfish", "gke", "aks", "autoscaler")

ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
# No user or password in the authority: credentials belong in a Secret.
Url = Annotated[str, Field(max_length=2048, pattern=r"^https?://[^\s/?#@]+([/?][^\s#]*)?$")]
# These become parts of a URL's path, so none may hold a slash or be made of dots.
_GoogleName = Annotated[str, Field(max_length=128, pattern=r"^[a-z0-9][-a-z0-9.:]*$")]
_AzureName = Annotated[str, Field(max_length=90, pattern=r"^[^\s/\\?#%]*[^\s/\\?#%.]$")]


class SecretKey(Model):
    """One key of a Secret in the operator's namespace."""

    name: ObjectName
    """The Secret's name. It must be in the operator's namespace."""
    key: Annotated[str, Field(max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")]
    """The key in the Secret's data."""


class Webhook(Model):
    """An HTTP endpoint of yours that powers machines off and on."""

    url: Url
    """Gets a POST of JSON with `action` (PowerOff or PowerOn), `node`, `providerID`, `monitor` and
    `requestID`. Any 2xx means accepted. A retry repeats the `requestID`."""
    token: SecretKey | None = None
    """Sent as `Authorization: Bearer`."""
    signing_key: SecretKey | None = None
    """Signs each request with HMAC-SHA256, in the Standard Webhooks format."""
    ca: SecretKey | None = None
    """PEM certificates to trust instead of the system's."""


class RedfishMachine(Model):
    """A node and its baseboard management controller (BMC)."""

    node: ObjectName
    """The Node's name."""
    url: Url
    """Its Redfish system, such as https://10.0.0.7/redfish/v1/Systems/1. The BMC's address alone
    is enough where it manages one system."""
    secret_name: ObjectName | None = None
    """Overrides the pool's `secretName` for this machine."""
    uuid: Annotated[str, Field(max_length=64)] | None = None
    """The system's `UUID`, as its BMC reports it. Needed only where that is not the Node's `systemUUID`."""
    serial_number: Annotated[str, Field(max_length=128)] | None = None
    """The system's `SerialNumber`, as its BMC reports it. Needed only where the BMC has no UUID."""


class Redfish(Model):
    """Bare-metal machines, powered off and on through their BMCs."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("!(has(self.ca) && self.insecureSkipVerify)", "set ca or insecureSkipVerify, not both")
        )
    )

    machines: Annotated[
        list[RedfishMachine],
        Field(
            min_length=1,
            max_length=1024,
            json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["node"]},
        ),
    ]
    """The pool's machines. A node that is not listed is never turned off."""
    secret_name: ObjectName
    """A Secret in the operator's namespace with the BMCs' `username` and `password`."""
    ca: SecretKey | None = None
    """PEM certificates to trust instead of the system's."""
    insecure_skip_verify: bool = False
    """Accept any certificate. Whoever can intercept traffic to a BMC then gets its password."""
    power_off: Literal["GracefulShutdown", "ForceOff"] = "GracefulShutdown"
    """How to turn a drained machine off. A BMC without GracefulShutdown gets one PushPowerButton instead.
    ForceOff cuts the power without telling the operating system."""


class Gke(Model):
    """A GKE Standard node pool. Idle VMs are deleted, and new ones created on demand."""

    project: _GoogleName
    """The project's ID."""
    location: _GoogleName
    """The cluster's zone or region."""
    cluster: _GoogleName
    """The cluster's name."""
    node_pool: _GoogleName
    """The node pool's name."""


class Aks(Model):
    """An AKS agent pool. Idle VMs are deleted, and new ones created on demand."""

    subscription: _AzureName
    """The subscription's ID."""
    resource_group: _AzureName
    """The cluster's own resource group, not the `MC_` group of its nodes."""
    cluster: _AzureName
    """The cluster's name."""
    agent_pool: _AzureName
    """The agent pool's name."""


class Autoscaler(Model):
    """A pool that Cluster Autoscaler or Karpenter owns."""


class PoolProvider(Model):
    """What adds and removes a pool's machines."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                f"[{', '.join(f'has(self.{name})' for name in PROVIDERS)}].exists_one(given, given)",
                f"set exactly one of {', '.join(PROVIDERS)}",
            )
        )
    )

    webhook: Webhook | None = None
    """Power machines off and on through an HTTP endpoint of yours. Their Nodes stay."""
    redfish: Redfish | None = None
    """Power bare-metal machines off and on through their BMCs. Their Nodes stay."""
    gke: Gke | None = None
    """Delete and create the VMs of a GKE Standard node pool."""
    aks: Aks | None = None
    """Delete and create the VMs of an AKS agent pool."""
    autoscaler: Autoscaler | None = None
    """Write `{}` to leave nodes to Cluster Autoscaler or Karpenter, and only free their GPUs."""

    @property
    def keeps_nodes(self) -> bool:
        """Whether machines are powered off and on by name, as opposed to deleted and created."""
        return self.webhook is not None or self.redfish is not None
