"""Every exporter and every known way to misread one. Each case is a node, named by its key."""

from dataclasses import dataclass, field

from tests.support.monitor.records import AMD, NVIDIA

UTIL, ENGINE = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
MIG = {"nvidia.com/mig-3g.40gb": 2}
NAN = float("nan")
HISTORY, STALE_AFTER = 600, 300  # seconds


@dataclass
class Case:
    state: str
    series: list  # of (metric, labels, value or function of the sample's age); {node} and {ip} are filled in
    gpus: dict = field(default_factory=lambda: {NVIDIA: 2})
    labels: dict = field(default_factory=dict)
    reason: str = ""


def burst(height, rest=0):
    return lambda age: height if age == 20 else rest


def stopped(age):
    return 0 if age > STALE_AFTER + 10 else None


def each(metric, *values, labels):
    return [(metric, labels(index), value) for index, value in enumerate(values)]


def dcgm(*values, metric=UTIL, where=None, **extra):
    where = {"Hostname": "{node}"} if where is None else where
    return each(metric, *values, labels=lambda i: {"gpu": i, "UUID": f"GPU-{{node}}-{i}", **where, **extra})


def slices(*values, metric=ENGINE):
    card = {"gpu": 0, "UUID": "GPU-{node}", "Hostname": "{node}", "GPU_I_PROFILE": "3g.40gb"}
    return each(metric, *values, labels=lambda i: {**card, "GPU_I_ID": i + 1})


def amd(*values, metric="gpu_gfx_activity", mode="spx", **extra):
    def labels(i):
        part = {"gpu_compute_partition_type": mode, "gpu_partition_id": 0 if mode == "spx" else i}
        return {"gpu_id": i, "hostname": "{node}", "gpu_uuid": "0" * 32, **part, **extra}

    return each(metric, *values, labels=labels)


def smi(*values, metric="utilization_gpu_ratio", **extra):
    labels = lambda i: {"uuid": f"{{node}}-{i}", "instance": "{ip}:9835", **extra}  # noqa: E731
    return each(f"nvidia_smi_{metric}", *values, labels=labels)


def smi_slices(*values):
    card = {"uuid": "{node}", "instance": "{ip}:9835"}
    return each(
        "nvidia_smi_mig_graphics_activity_ratio", *values, labels=lambda i: {**card, "gpu_instance_id": i}
    )


def gke(*values, metric="duty_cycle_gpu_node"):
    return each(metric, *values, labels=lambda i: {"accelerator_id": f"GPU-{{node}}-{i}", "node": "{node}"})


def legacy(*values, metric="duty_cycle"):
    labels = lambda i: {"minor_number": i, "uuid": f"GPU-{{node}}-{i}", "kubernetes_node": "{node}"}  # noqa: E731
    return each(f"nvidia_gpu_{metric}", *values, labels=labels)


def _basics(name, series, full, gpus):
    return {
        f"{name}-idle": Case("Idle", series(0, 0.04 * full), gpus),
        f"{name}-busy": Case("Busy", series(0, full), gpus),
        f"{name}-at-threshold": Case("Busy", series(0, 0.05 * full), gpus),
        f"{name}-burst": Case("Busy", series(0, burst(0.9 * full)), gpus),
        f"{name}-one-missing": Case("Unknown", series(0), gpus),
        f"{name}-stale": Case("Unknown", series(0, stopped), gpus, reason="old"),
        f"{name}-nan": Case("Unknown", series(0, NAN), gpus, reason="out of range"),
        f"{name}-nan-once": Case("Unknown", series(0, burst(NAN)), gpus, reason="not yet"),
        f"{name}-negative": Case("Unknown", series(0, -1), gpus, reason="out of range"),
        f"{name}-all-ones": Case("Unknown", series(0, 65535), gpus, reason="out of range"),
        f"{name}-blank": Case("Unknown", series(0, 9223372036854775794), gpus, reason="out of range"),
        f"{name}-just-started": Case("Unknown", series(0, lambda age: 0 if age < 20 else None), gpus),
    }


_TWO = {NVIDIA: 2}
_EXPORTER_POD = {"Hostname": "exporter-on-{node}"}
_SHARED = {"nvidia.com/gpu.replicas": "4", "nvidia.com/gpu.count": "2"}
_PER_PARTITION = {"metric": "gpu_gfx_busy_instantaneous", "mode": "cpx", "xcc_index": 0}

CASES = {
    **_basics("dcgm", dcgm, 100, _TWO),
    **_basics("dcgm-mig", slices, 1, MIG),
    **_basics("amd", amd, 100, {AMD: 2}),
    **_basics("amd-prefixed", lambda *values: amd(*values, metric="amd_gpu_gfx_activity"), 100, {AMD: 2}),
    **_basics("amd-cpx", lambda *values: amd(*values, **_PER_PARTITION), 100, {"amd.com/cpx_nps4": 2}),
    **_basics("smi", smi, 1, _TWO),
    **_basics("smi-mig", smi_slices, 1, MIG),
    **_basics("gke", gke, 100, _TWO),
    **_basics("legacy", legacy, 100, _TWO),
    # Finding the node.
    "lower-case-hostname": Case("Idle", dcgm(0, 0, where={"hostname": "{node}"})),
    "host-is-exporter-pod": Case("Idle", dcgm(0, 0, where=_EXPORTER_POD)),
    "host-is-exporter-pod-busy": Case("Busy", dcgm(0, 70, where=_EXPORTER_POD)),
    "host-is-localhost": Case("Idle", dcgm(0, 0, where={"Hostname": "localhost", "instance": "{ip}:9400"})),
    "only-pod-address": Case("Idle", dcgm(0, 0, where={"instance": "{pod_ip}:9400"})),
    "only-target-pod": Case("Idle", dcgm(0, 0, where={"namespace": "gpu", "pod": "exporter-on-{node}"})),
    "no-node-label": Case("Unknown", dcgm(0, 0, where={}), reason="no GPU series"),
    "other-clusters-node": Case("Unknown", dcgm(0, 0, where={"node": "elsewhere", "instance": "{ip}:9400"})),
    "no-series": Case("Unknown", [], reason="no GPU series"),
    # Several series of one GPU.
    "owner-changed-busy": Case(
        "Busy",
        dcgm(0, lambda age: 90 if age >= 20 else None, exported_pod="gone", pod="exporter")
        + dcgm(0, lambda age: 0 if age < 20 else None, pod="exporter"),
    ),
    "owner-changed-idle": Case(
        "Idle",
        dcgm(0, lambda age: 0 if age >= 20 else None, exported_pod="gone", pod="exporter")
        + dcgm(0, lambda age: 0 if age < 20 else None, pod="exporter"),
    ),
    "replicas-hide-no-gpu": Case("Unknown", dcgm(0, replica="a") + dcgm(0, replica="b"), reason="1 of 2"),
    "two-exporters-hide-no-gpu": Case("Unknown", dcgm(0) + smi(0) + gke(0) + legacy(0), reason="1 of 2"),
    "two-exporters-disagree": Case("Busy", dcgm(0, 0) + smi(0, 0.8)),
    "withdrawn-gpu-unread": Case("Unknown", dcgm(0), {NVIDIA: 1}, {"nvidia.com/gpu.count": "2"}),
    "time-sliced-idle": Case("Idle", dcgm(0, 0), {NVIDIA: 8}, _SHARED),
    "time-sliced-one-sharer": Case("Busy", dcgm(0, 0) + dcgm(60, pod="b"), {f"{NVIDIA}.shared": 8}, _SHARED),
    "time-sliced-card-missing": Case("Unknown", dcgm(0, pod="a") + dcgm(0, pod="b"), {NVIDIA: 8}, _SHARED),
    "shared-with-only-a-count": Case("Idle", dcgm(0, 0), {NVIDIA: 20}, {"nvidia.com/gpu.count": "2"}),
    "shared-with-no-sign": Case("Unknown", dcgm(0, 0), {NVIDIA: 20}, reason="nvidia.com/gpu.count=2"),
    # Signals that mislead.
    "profiling-reads-zero": Case("Busy", dcgm(0, 95) + dcgm(0, 0, metric=ENGINE)),
    "profiling-alone": Case("Unknown", dcgm(0, 0, metric=ENGINE)),
    "engine-ratio-busy": Case("Busy", dcgm(0, 0) + dcgm(0, 0.6, metric=ENGINE)),
    "tensor-burst": Case("Busy", dcgm(0, 0) + dcgm(0, burst(0.4), metric="DCGM_FI_PROF_PIPE_TENSOR_ACTIVE")),
    "video-decoding": Case("Busy", dcgm(0, 0) + dcgm(0, 80, metric="DCGM_FI_DEV_DEC_UTIL")),
    "no-encoder": Case("Idle", dcgm(0, 0) + dcgm(2147483634, 2147483634, metric="DCGM_FI_DEV_ENC_UTIL")),
    "renamed-as-ratio": Case("Busy", dcgm(0, 0.9, metric=f"{UTIL}_RATIO")),
    "renamed-as-percent": Case("Unknown", dcgm(0, 90, metric=f"{UTIL}_RATIO")),
    "mig-utilisation-zero": Case("Busy", slices(0, 0, metric=UTIL) + slices(0, 0.7), MIG),
    "mig-without-profiling": Case("Unknown", slices(0, 0, metric=UTIL), MIG, reason="MIG"),
    "mig-cards-only": Case("Unknown", dcgm(0, 0), MIG, reason="MIG"),
    "mig-single-strategy": Case("Unknown", dcgm(0, 0), _TWO, {"nvidia.com/gpu.product": "A100-MIG-7g.40gb"}),
    "mig-beside-whole-gpu": Case("Idle", slices(0, 0) + dcgm(0), {**MIG, NVIDIA: 1}),
    "mig-whole-gpu-missing": Case("Unknown", slices(0, 0), {**MIG, NVIDIA: 1}),
    "smi-mig-no-utilisation": Case("Unknown", smi(1e10, metric="memory_used_bytes"), MIG),
    "amd-first-partition-only": Case("Unknown", amd(0, 0, mode="cpx"), {AMD: 2}, reason="partition"),
    "amd-other-partition-busy": Case("Busy", amd(0, 0, mode="cpx") + amd(0, 88, **_PER_PARTITION), {AMD: 2}),
    "gke-held-gpus-only": Case("Unknown", gke(0, metric="duty_cycle"), reason="1 of 2"),
    "gke-container-busy": Case("Busy", gke(0, 0) + gke(99, metric="duty_cycle")),
    "not-a-gpus-duty-cycle": Case(
        "Unknown", each("duty_cycle", 0, 0, labels=lambda i: {"fan": i, "node": "{node}"})
    ),
    # Units.
    "dcgm-units": Case(
        "Busy",
        dcgm(80, exported_namespace="team", exported_pod="holder", namespace="gpu", pod="exporter")
        + dcgm(0.5, metric="DCGM_FI_PROF_PIPE_TENSOR_ACTIVE")
        + dcgm(1024, metric="DCGM_FI_DEV_FB_USED")
        + dcgm(3072, metric="DCGM_FI_DEV_FB_FREE")
        + dcgm(300, metric="DCGM_FI_DEV_POWER_USAGE")
        + dcgm(9223372036854775794, metric="DCGM_FI_DEV_GPU_TEMP")
        + dcgm(0x40, metric="DCGM_FI_DEV_CLOCKS_EVENT_REASONS")
        + dcgm(2e9, metric="DCGM_FI_PROF_NVLINK_TX_BYTES")
        + dcgm(13, metric="DCGM_FI_DEV_XID_ERRORS", err_code=13),
        {NVIDIA: 1},
    ),
    "amd-units": Case(
        "Busy",
        amd(80)
        + amd(50, metric="gpu_prof_tensor_active_percent")
        + amd(1024, metric="gpu_used_vram")
        + amd(4096, metric="gpu_total_vram")
        + amd(0, metric="gpu_power_usage")
        + amd(300, metric="gpu_package_power")
        + amd(70, metric="gpu_junction_temperature")
        + amd(65535, metric="gpu_edge_temperature")
        + amd(7, metric="gpu_violation_socket_thermal_residency_accumulated")
        + amd(lambda age: 1e10 - age * 1e6, metric="gpu_xgmi_link_tx", link_index=1)
        + amd(lambda age: 1e10 - age * 1e6, metric="gpu_xgmi_link_tx", link_index=2)
        + amd(0, metric="gpu_health"),
        {AMD: 1},
    ),
    "smi-units": Case(
        "Busy",
        smi(0.8)
        + smi(2**30, metric="memory_used_bytes")
        + smi(2**32, metric="memory_total_bytes")
        + smi(300, metric="power_draw_watts")
        + smi(0x1 | 0x4, metric="clocks_event_reasons_active")
        + smi(3, metric="xid_errors_total", xid=13)
        + smi(1, metric="xid_errors_total", xid=79),
        {NVIDIA: 1},
    ),
    "xid-overwritten": Case(
        "Idle",
        dcgm(0)
        + dcgm(lambda age: 79 if age >= 20 else None, metric="DCGM_FI_DEV_XID_ERRORS", err_code=79)
        + dcgm(lambda age: 109 if age < 20 else None, metric="DCGM_FI_DEV_XID_ERRORS", err_code=109)
        + dcgm(0, metric="DCGM_EXP_XID_ERRORS_COUNT"),
        {NVIDIA: 1},
    ),
    "legacy-units": Case("Busy", legacy(80) + legacy(300_000, metric="power_usage_milliwatts"), {NVIDIA: 1}),
    # For queries.utilization.
    "own-idle": Case("Unknown", each("load", 0, 1, labels=lambda i: {"slot": i, "machine": "{node}"})),
    "own-burst": Case(
        "Unknown", each("load", 0, burst(50), labels=lambda i: {"slot": i, "machine": "{node}"})
    ),
    "own-stale": Case("Unknown", each("load", 0, stopped, labels=lambda i: {"slot": i, "machine": "{node}"})),
}
