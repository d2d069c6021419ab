"""The exporters that are recognised: their metrics, units and labels, as rows of data."""

from dataclasses import dataclass, replace
from enum import IntEnum, auto


class Signal(IntEnum):
    # Activity, from 0 to 1. Any of these shows that a GPU is in use, but only the first two that it is not.
    UTILIZATION = auto()  # of a whole GPU: under MIG or partitions it reads 0, or covers one part
    SLICE_UTILIZATION = auto()  # of a slice: on a whole GPU it can read 0 under load
    OTHER_ACTIVITY = auto()
    # Gauges, in base units.
    TENSOR = auto()
    MEMORY_USED = auto()
    MEMORY_FREE = auto()
    MEMORY_TOTAL = auto()
    MEMORY_RESERVED = auto()  # the driver's own
    ENERGY = auto()  # a counter, in any unit: it rises for as long as the exporter reads the GPU
    POWER = auto()
    POWER_LIMIT = auto()
    TEMPERATURE = auto()
    THROTTLED = auto()
    LINK_SENT = auto()
    LINK_RECEIVED = auto()
    # Faults.
    LAST_XID = auto()  # the latest code, which stays until the next
    XID_COUNT = auto()  # by the label `xid`
    ERROR_COUNT = auto()
    FAILED = auto()  # above 0 is bad
    HEALTHY = auto()  # 0 is bad


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    signal: Signal
    scale: float = 1  # to the signal's unit
    mask: int = 0  # the bits that count, in a bit field
    cumulative: bool = False  # a counter whose rate is the signal
    meaning: str = ""  # of a fault
    only_rise: bool = False  # a rise is a fault, but the value does not say whether the GPU is healthy now
    needed: str = ""  # what cannot be done without it, if `doctor` is to ask for it


@dataclass(frozen=True, slots=True)
class Exporter:
    name: str
    metrics: tuple[Metric, ...]
    # Label names, compared without regard to case. Of each group the first that a series has is used.
    card_labels: tuple[str, ...]
    slice_labels: tuple[str, ...] = ()
    mode_label: str = ""  # if set, a series is of a slice unless this label has one of WHOLE_MODES
    used_includes_reserved: bool = False  # it reads memory by NVML's older call

    def prefixed(self, prefix: str) -> "Exporter":
        return replace(self, metrics=tuple(replace(row, name=prefix + row.name) for row in self.metrics))


WHOLE_MODES = ("", "none", "spx")

RECOVERY_XID = 154  # follows a fatal one within milliseconds, and so hides it
# Codes that call for a reset or a repair. The rest are the application's doing, or only informative.
HARDWARE_XIDS = {
    48: "double-bit ECC error",
    62: "micro-controller halt",
    64: "memory row could not be remapped",
    74: "NVLink error",
    79: "fell off the bus",
    95: "uncontained ECC error",
    119: "GSP timeout",
    120: "GSP error",
    140: "unrecovered ECC error",
    RECOVERY_XID: "the driver asks for a reset",
}

_PERCENT = 0.01
_MIB = 2.0**20
# Hardware slowdown, software and hardware thermal, power brake. Not the power cap: full load reaches it.
_SLOWDOWN_BITS = 0x8 | 0x20 | 0x40 | 0x80
_ECC = "uncorrectable ECC error"
_REMAP = "memory row could not be remapped"
_FOR_MEMORY = "to see a process that holds GPU memory without a request"
_FOR_ENERGY = "to tell a stuck exporter from an idle GPU"
_FOR_ECC = "to see uncorrectable memory errors"

_DCGM = Exporter(
    "dcgm-exporter",
    (
        Metric("DCGM_FI_DEV_GPU_UTIL", Signal.UTILIZATION, _PERCENT),
        # Should this newer name prove to run to 100, load reads as out of range: Unknown, never Idle.
        Metric("DCGM_FI_DEV_GPU_UTIL_RATIO", Signal.UTILIZATION),
        Metric("DCGM_FI_PROF_GR_ENGINE_ACTIVE", Signal.SLICE_UTILIZATION),
        Metric("DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO", Signal.SLICE_UTILIZATION),
        Metric("DCGM_FI_PROF_SM_ACTIVE", Signal.OTHER_ACTIVITY),
        Metric("DCGM_FI_DEV_MEM_COPY_UTIL", Signal.OTHER_ACTIVITY, _PERCENT),
        Metric("DCGM_FI_DEV_ENC_UTIL", Signal.OTHER_ACTIVITY, _PERCENT),
        Metric("DCGM_FI_DEV_DEC_UTIL", Signal.OTHER_ACTIVITY, _PERCENT),
        Metric("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", Signal.TENSOR),
        Metric("DCGM_FI_DEV_FB_USED", Signal.MEMORY_USED, _MIB, needed=_FOR_MEMORY),
        Metric(
            "DCGM_FI_DEV_FB_RESERVED",
            Signal.MEMORY_RESERVED,
            _MIB,
            needed="to tell a small process's memory from the driver's",
        ),
        Metric("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", Signal.ENERGY, needed=_FOR_ENERGY),
        Metric("DCGM_FI_DEV_FB_FREE", Signal.MEMORY_FREE, _MIB),
        Metric("DCGM_FI_DEV_POWER_USAGE", Signal.POWER),
        Metric("DCGM_FI_DEV_POWER_MGMT_LIMIT", Signal.POWER_LIMIT),
        Metric("DCGM_FI_DEV_GPU_TEMP", Signal.TEMPERATURE),
        Metric("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", Signal.THROTTLED, mask=_SLOWDOWN_BITS),
        Metric("DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", Signal.THROTTLED, mask=_SLOWDOWN_BITS),
        Metric("DCGM_FI_PROF_NVLINK_TX_BYTES", Signal.LINK_SENT),
        Metric("DCGM_FI_PROF_NVLINK_RX_BYTES", Signal.LINK_RECEIVED),
        Metric("DCGM_FI_DEV_XID_ERRORS", Signal.LAST_XID),
        Metric(
            "DCGM_EXP_XID_ERRORS_COUNT",  # over the last 5 minutes
            Signal.XID_COUNT,
            only_rise=True,
            needed="to see a fatal XID that another has followed",
        ),
        Metric("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", Signal.ERROR_COUNT, meaning=_ECC, needed=_FOR_ECC),
        Metric("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", Signal.ERROR_COUNT, meaning=_ECC, only_rise=True),
        Metric("DCGM_FI_DEV_ROW_REMAP_FAILURE", Signal.FAILED, meaning=_REMAP),
    ),
    card_labels=("UUID", "gpu"),
    slice_labels=("GPU_I_ID",),
)

_AMD = Exporter(
    "device-metrics-exporter",
    (
        Metric("gpu_gfx_activity", Signal.UTILIZATION, _PERCENT),
        Metric("gpu_gfx_busy_instantaneous", Signal.SLICE_UTILIZATION, _PERCENT),
        Metric("gpu_umc_activity", Signal.OTHER_ACTIVITY, _PERCENT),
        Metric("gpu_prof_sm_active", Signal.OTHER_ACTIVITY, _PERCENT),
        Metric("gpu_prof_tensor_active_percent", Signal.TENSOR, _PERCENT),
        Metric("gpu_used_vram", Signal.MEMORY_USED, _MIB, needed=_FOR_MEMORY),
        Metric("gpu_energy_consumed", Signal.ENERGY, needed=_FOR_ENERGY),
        Metric("gpu_total_vram", Signal.MEMORY_TOTAL, _MIB),
        Metric("gpu_power_usage", Signal.POWER),
        Metric("gpu_package_power", Signal.POWER),
        Metric("gpu_average_package_power", Signal.POWER),
        Metric("gpu_junction_temperature", Signal.TEMPERATURE),
        Metric("gpu_edge_temperature", Signal.TEMPERATURE),
        Metric("gpu_violation_socket_thermal_residency_accumulated", Signal.THROTTLED, cumulative=True),
        Metric("gpu_violation_hbm_thermal_residency_accumulated", Signal.THROTTLED, cumulative=True),
        Metric("gpu_xgmi_link_tx", Signal.LINK_SENT, 1000, cumulative=True),
        Metric("gpu_xgmi_link_rx", Signal.LINK_RECEIVED, 1000, cumulative=True),
        Metric("gpu_ecc_uncorrect_total", Signal.ERROR_COUNT, meaning=_ECC, needed=_FOR_ECC),
        Metric("gpu_health", Signal.HEALTHY, meaning="reported unhealthy", needed="to see a GPU fail"),
    ),
    card_labels=("gpu_id",),  # in a VM the serial number is empty and the UUID all zeros
    slice_labels=("gpu_partition_id",),
    mode_label="gpu_compute_partition_type",
)

_NVIDIA_SMI = Exporter(
    "nvidia_gpu_exporter",
    (
        Metric("utilization_gpu_ratio", Signal.UTILIZATION),
        Metric("mig_graphics_activity_ratio", Signal.SLICE_UTILIZATION),
        Metric("utilization_memory_ratio", Signal.OTHER_ACTIVITY),
        Metric("utilization_encoder_ratio", Signal.OTHER_ACTIVITY),
        Metric("utilization_decoder_ratio", Signal.OTHER_ACTIVITY),
        Metric("mig_tensor_activity_ratio", Signal.TENSOR),
        Metric("memory_used_bytes", Signal.MEMORY_USED, needed=_FOR_MEMORY),
        Metric("memory_reserved_bytes", Signal.MEMORY_RESERVED),
        Metric("memory_total_bytes", Signal.MEMORY_TOTAL),
        Metric("energy_joules_total", Signal.ENERGY),
        Metric("power_draw_watts", Signal.POWER),
        Metric("enforced_power_limit_watts", Signal.POWER_LIMIT),
        Metric("temperature_gpu", Signal.TEMPERATURE),
        Metric("clocks_event_reasons_active", Signal.THROTTLED, mask=_SLOWDOWN_BITS),
        Metric("xid_errors_total", Signal.XID_COUNT),
        Metric("ecc_errors_uncorrected_volatile_total", Signal.ERROR_COUNT, meaning=_ECC),
        Metric("remapped_rows_failure", Signal.FAILED, meaning=_REMAP),
        Metric("gpu_recovery_action", Signal.FAILED, meaning="the driver asks for a reset"),
    ),
    card_labels=("uuid",),
    slice_labels=("gpu_instance_id",),
).prefixed("nvidia_smi_")

_GKE = Exporter(
    "gke-device-plugin",
    (
        Metric("duty_cycle_gpu_node", Signal.UTILIZATION, _PERCENT),
        Metric("duty_cycle", Signal.UTILIZATION, _PERCENT),  # only of GPUs that a container holds
        Metric("memory_used_gpu_node", Signal.MEMORY_USED, needed=_FOR_MEMORY),
        Metric("memory_used", Signal.MEMORY_USED),
        Metric("memory_total_gpu_node", Signal.MEMORY_TOTAL),
        Metric("memory_total", Signal.MEMORY_TOTAL),
    ),
    card_labels=("accelerator_id",),
    used_includes_reserved=True,
)

_LEGACY = Exporter(
    "nvidia_gpu_prometheus_exporter",
    (
        Metric("duty_cycle", Signal.UTILIZATION, _PERCENT),
        Metric("memory_used_bytes", Signal.MEMORY_USED),
        Metric("memory_total_bytes", Signal.MEMORY_TOTAL),
        Metric("power_usage_milliwatts", Signal.POWER, 0.001),
        Metric("temperature_celsius", Signal.TEMPERATURE),
    ),
    card_labels=("uuid", "minor_number"),
    used_includes_reserved=True,
).prefixed("nvidia_gpu_")

EXPORTERS = (_DCGM, _AMD, _AMD.prefixed("amd_"), _NVIDIA_SMI, _GKE, _LEGACY)


def purpose_of(name: str) -> str:
    metrics = (metric for exporter in EXPORTERS for metric in exporter.metrics)
    return next((metric.needed for metric in metrics if metric.name == name), "which a newer operator reads")


# Stands for `queries.utilization`, whose series may come from any of the above or from elsewhere.
CUSTOM = Exporter(
    "queries.utilization",
    (Metric("queries.utilization", Signal.UTILIZATION, _PERCENT),),
    card_labels=("UUID", "accelerator_id", "gpu_id", "gpu", "minor_number", "index", "device", "card"),
    slice_labels=("GPU_I_ID", "gpu_instance_id", "gpu_partition_id"),
)
