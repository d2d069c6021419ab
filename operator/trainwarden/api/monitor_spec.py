"""What an administrator asks of a GPUMonitor."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from trainwarden.api.base import Duration, LabelMap, Model, Size, rules
from trainwarden.api.pools import PoolProvider, SecretKey, Url
from trainwarden.api.vendors import VendorName

_LABEL_NAME = "^[a-zA-Z_][a-zA-Z0-9_]*$"
_DEFAULT_STALE_AFTER = 120
_PromQL = Annotated[str, Field(min_length=1, max_length=2048)]
_Count = Annotated[int, Field(ge=0, le=100_000)]


class BasicAuth(Model):
    """A user name and a password."""

    username: SecretKey
    """Where the user name is."""
    password: SecretKey
    """Where the password is."""


class Prometheus(Model):
    """A server with Prometheus's query API: Prometheus, VictoriaMetrics, Thanos, Mimir or a managed one."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "[has(self.token), has(self.basicAuth), has(self.identity)].filter(set, set).size() <= 1",
                "set only one of token, basicAuth and identity",
            ),
            ("!has(self.identity) || self.url.startsWith('https://')", "identity needs an https url"),
            ("!self.url.contains('?')", "url must have no query string; use headers or matchers"),
        )
    )

    url: Url
    """What comes before `/api/v1/query`, such as http://prometheus.monitoring:9090."""
    token: SecretKey | None = None
    """Sent as `Authorization: Bearer`."""
    basic_auth: BasicAuth | None = None
    """Sent as `Authorization: Basic`."""
    identity: Literal["Google", "Azure"] | None = None
    """Log in to that cloud's managed Prometheus with the operator's workload identity."""
    ca: SecretKey | None = None
    """PEM certificates to trust instead of the system's."""
    headers: Annotated[
        dict[str, Annotated[str, Field(max_length=1024, pattern="^[!-~]([ -~]*[!-~])?$")]],
        Field(
            max_length=16,
            json_schema_extra=rules(
                ("self.all(name, name.matches('^[-a-zA-Z0-9_]+$'))", "keys must be HTTP header names"),
                (
                    "self.all(name, name.lowerAscii() != 'authorization')",
                    "credentials belong in a Secret: use token or basicAuth",
                ),
            ),
        ),
    ] = Field(default={})
    """Sent with each query, such as a tenant's `X-Scope-OrgID`. Not for secrets."""
    matchers: Annotated[
        dict[str, Annotated[str, Field(max_length=256)]],
        Field(
            max_length=16,
            json_schema_extra=rules(
                (f"self.all(name, name.matches('{_LABEL_NAME}'))", "keys must be Prometheus label names")
            ),
        ),
    ] = Field(default={})
    """Labels that the exporters' series must have, such as `cluster: prod` where a server holds several
    clusters. They are not added to `queries`."""
    stale_after: Duration | None = None
    """A GPU whose newest sample is older than this is Unknown, and a longer gap between samples starts
    its idle time afresh. It must exceed the scrape interval. Default: 2m, or the idle window if shorter."""
    timeout: Duration = Duration("20s")
    """How long one query may take."""


class Idle(Model):
    """When a GPU counts as idle."""

    below_percent: Annotated[int, Field(ge=1, le=100)] = 5
    """Every sample of every activity signal must be below this."""
    for_: Annotated[Duration, Field(alias="for")] = Duration("10m")
    """How long that must last, without a gap."""
    memory_below: Size | None = None
    """A pool keeps a node on while one of its GPUs has this much memory in use. Default: what the driver
    itself uses, and 128Mi."""


class Queries(Model):
    """PromQL of your own. Known exporters need none."""

    utilization: _PromQL | None = None
    """A series for each GPU, from 0 to 100. A plain selector is best: only then can old samples be told
    from new ones. Activity that a known exporter reports still counts."""
    node_label: Annotated[str, Field(max_length=128, pattern=_LABEL_NAME)] | None = None
    """The label that names a series' node, if it is none of the usual ones."""
    progress: _PromQL | None = None
    """Series labelled `namespace`, and `trainingjob` or `pod`. A changing value is progress of that job."""


class LabelRequirement(Model):
    """A condition on one label."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "(self.operator in ['In', 'NotIn']) == (has(self.values) && self.values.size() > 0)",
                "In and NotIn need values; Exists and DoesNotExist take none",
            )
        )
    )

    key: Annotated[str, Field(max_length=317)]
    """The label's name."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How it is compared."""
    values: Annotated[list[Annotated[str, Field(max_length=63)]], Field(max_length=256)] = Field(default=[])
    """For In and NotIn."""


class LabelSelector(Model):
    """A Kubernetes label selector."""

    match_labels: LabelMap = Field(default={})
    """Labels that must be there."""
    match_expressions: Annotated[list[LabelRequirement], Field(max_length=32)] = Field(default=[])
    """Conditions that must all hold."""


class Reclaim(Model):
    """What to do about workloads that hold GPUs and do not use them. TrainingJobs are never touched."""

    after: Duration = Duration("2h")
    """How long all of a pod's GPUs must have been idle."""
    warn_before: Duration = Duration("15m")
    """How long before that the pod gets a warning Event. If it is not less than `after`, half of that."""
    action: Literal["Alert", "Release"] = "Alert"
    """Alert only warns. Release evicts a bare pod, scales a Deployment or StatefulSet to zero, and stops
    a Kubeflow Notebook."""
    namespace_selector: LabelSelector = LabelSelector()
    """The namespaces that this applies to. Default: all."""


class NodeTemplate(Model):
    """What a new node will offer."""

    vendor: Annotated[
        VendorName, Field(json_schema_extra=rules(("self.lowerAscii() != 'cpu'", "must be a GPU vendor")))
    ]
    """ROCm or CUDA."""
    model: Annotated[str, Field(max_length=63, pattern=r"^[a-zA-Z0-9]([-\w.]*[a-zA-Z0-9])?$")] | None = None
    """The GPU model, such as V100."""
    gpus: Annotated[int, Field(ge=1, le=1024)]
    """GPUs on each node."""
    labels: LabelMap = Field(default={})
    """Further labels of a new node that pods select by."""


class Pool(PoolProvider):
    """Turns the selected nodes off when they are idle, and on when pods wait for them."""

    min_nodes: _Count = 0
    """Keep at least this many nodes on."""
    max_nodes: _Count | None = None
    """Never turn on or add a node beyond this many. Default: no limit."""
    idle_for: Duration | None = None
    """How long a node must have been idle before it is turned off. Default: `idle.for`."""
    drain_timeout: Duration = Duration("2m")
    """How long to retry evictions, as when a disruption budget refuses them, before uncordoning the node."""
    node_template: NodeTemplate | None = None
    """Lets a pool grow from zero before any of its nodes has been seen."""
    ignore_host_paths: Annotated[
        list[Annotated[str, Field(max_length=1024, pattern="^/")]], Field(max_length=64)
    ] = Field(default=[])
    """Folders of the nodes whose data keeps no node on once its pod has ended: caches, and mounts of a
    network file system."""
    remote_storage_drivers: Annotated[list[Annotated[str, Field(max_length=63)]], Field(max_length=64)] = (
        Field(default=[])
    )
    """CSI drivers that keep no data on the pool's nodes, besides the well-known ones."""


class GPUMonitorSpec(Model):
    """Reads GPU use from Prometheus, frees GPUs that are held idle, and turns idle nodes off and on."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.pool) || (has(self.nodeSelector) && self.nodeSelector.size() > 0)",
                "nodeSelector is required with pool, to say which nodes may be turned off",
            )
        )
    )

    node_selector: LabelMap = Field(default={})
    """The labels of the nodes to watch. Default: every GPU node. Required with `pool`."""
    prometheus: Prometheus
    """Where the exporters' series are."""
    interval: Duration = Duration("30s")
    """How often to read them."""
    idle: Idle = Idle()
    """When a GPU counts as idle."""
    queries: Queries = Queries()
    """PromQL of your own. Known exporters need none."""
    reclaim: Reclaim | None = None
    """Warn about, or free, GPUs that other workloads hold idle. Off if absent."""
    pool: (
        Annotated[
            Pool,
            Field(
                json_schema_extra=rules(
                    (
                        "!has(self.maxNodes) || self.minNodes <= self.maxNodes",
                        "minNodes must not exceed maxNodes",
                    )
                )
            ),
        ]
        | None
    ) = None
    """Turn idle nodes off, and on again on demand. If absent, nodes are only observed."""
    dry_run: bool = False
    """Report what would be done to nodes and workloads, and do none of it."""

    @property
    def pool_idle_seconds(self) -> int:
        return ((self.pool and self.pool.idle_for) or self.idle.for_).seconds

    @property
    def stale_seconds(self) -> int:
        if self.prometheus.stale_after:
            return self.prometheus.stale_after.seconds
        return min(_DEFAULT_STALE_AFTER, self.idle.for_.seconds, self.pool_idle_seconds)
