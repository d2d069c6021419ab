"""The GPUMonitor resource."""

from trainwarden.api import schema
from trainwarden.api.base import Json
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.api.monitor_status import GPUMonitorStatus
from trainwarden.api.names import GPU_MONITORS
from trainwarden.api.resource import Resource, parse_resource

GPUMonitor = Resource[GPUMonitorSpec, GPUMonitorStatus]


def parse_monitor(body: Json) -> GPUMonitor:
    return parse_resource(body, GPUMonitorSpec, GPUMonitorStatus, DEFINITION)


DEFINITION = schema.definition(
    GPU_MONITORS,
    "gpumon",
    GPUMonitorSpec,
    GPUMonitorStatus,
    [
        schema.column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
        schema.column("GPUs", ".status.gpus.total", "integer"),
        schema.column("Allocated", ".status.gpus.allocated", "integer"),
        schema.column("Busy", ".status.gpus.busy", "integer"),
        schema.column("Idle", ".status.gpus.idle", "integer"),
        schema.column("Unknown", ".status.gpus.unknown", "integer"),
        schema.column("Reason", '.status.conditions[?(@.type=="Ready")].reason'),
        schema.column("Idle-GPU-Hours", ".status.idleGPUHours", "number", wide=True),
    ],
)
