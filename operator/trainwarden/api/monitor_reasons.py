"""A GPUMonitor's condition types, and the reasons of its conditions, Events and actions.

A status stores them as plain strings, so that it loads whichever version of the operator wrote it.
"""

from enum import StrEnum


class MonitorCondition(StrEnum):
    READY = "Ready"
    METRICS_AVAILABLE = "MetricsAvailable"


class MetricsReason(StrEnum):
    """Of MetricsAvailable, and of Ready too unless the former is True."""

    READING = "Reading"
    NO_NODES_ON = "NoNodesOn"
    FIRST_ROUND = "FirstRound"
    UNREACHABLE = "Unreachable"
    TIMED_OUT = "TimedOut"
    TLS_FAILED = "TLSFailed"
    NO_CREDENTIALS = "NoCredentials"
    UNAUTHORIZED = "Unauthorized"
    NOT_PROMETHEUS = "NotPrometheus"
    BAD_REPLY = "BadReply"
    SERVER_ERROR = "ServerError"
    PARTIAL_DATA = "PartialData"
    REPLY_TOO_LARGE = "ReplyTooLarge"
    BAD_QUERY = "BadQuery"
    NO_SERIES = "NoSeries"
    NO_EXPORTER = "NoExporter"
    OTHER_CLUSTER = "OtherCluster"
    NO_NODE_LABEL = "NoNodeLabel"
    INVALID_SPEC = "InvalidSpec"


class ReadyReason(StrEnum):
    OBSERVING = "Observing"
    MANAGING_POOL = "ManagingPool"
    DRY_RUN = "DryRun"
    NO_NODES = "NoNodes"
    LISTING_FAILED = "ListingFailed"
    REMOVAL_FAILED = "RemovalFailed"
    REMOVAL_STUCK = "RemovalStuck"
    START_FAILED = "StartFailed"
    GROWTH_TIMED_OUT = "GrowthTimedOut"
    MACHINES_NOT_JOINING = "MachinesNotJoining"


class ActionReason(StrEnum):
    """Of Events and `status.actions`. The Event of a failure has the reason of the condition instead."""

    METRICS_AVAILABLE = "MetricsAvailable"
    DRAINING = "Draining"
    EVICTED = "Evicted"
    KEPT_ON = "KeptOn"
    DRAIN_ABORTED = "DrainAborted"
    POWERED_OFF = "PoweredOff"
    NODE_REMOVED = "NodeRemoved"
    POWERING_ON = "PoweringOn"
    GROWING = "Growing"
    NODE_STARTED = "NodeStarted"
    NODE_RETURNED = "NodeReturned"
    NODE_RELEASED = "NodeReleased"
    LEFT_OFF = "LeftOff"
    GPUS_IDLE = "GPUsIdle"
    GPUS_RELEASED = "GPUsReleased"
    RECLAIM_FAILED = "ReclaimFailed"
    GPU_FAULT = "GPUFault"
    WOULD_TURN_OFF = "WouldTurnOff"
    WOULD_POWER_ON = "WouldPowerOn"
    WOULD_GROW = "WouldGrow"
    WOULD_RELEASE = "WouldRelease"


class PoolCause(StrEnum):
    """Why a request is held up or refused. The values serve as reasons in conditions and Events."""

    BUSY = "PoolBusy"
    THROTTLED = "Throttled"
    UNREACHABLE = "PoolUnreachable"
    QUOTA = "QuotaExceeded"
    STOCK_OUT = "OutOfStock"
    PERMISSION = "PermissionDenied"
    MISCONFIGURED = "PoolMisconfigured"
    NOT_A_MEMBER = "NotInPool"
    WRONG_MACHINE = "WrongMachine"
    UPGRADE_UNFINISHED = "UpgradeUnfinished"
    AUTOSCALED = "OwnedByAutoscaler"
    FAILED = "OperationFailed"


Failure = ReadyReason | PoolCause  # why a pool is not Ready
