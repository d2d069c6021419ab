"""Whether GPU nodes, their exporters and the jobs' collectors can be seen."""

from trainwarden.api.gpumonitor import parse_monitor
from trainwarden.api.job_status import Phase
from trainwarden.api.monitor_status import NodeState
from trainwarden.api.names import GPU_MONITORS, NODES
from trainwarden.api.vendors import Vendor, vendor_of
from trainwarden.cli.plugin.doctor.outcomes import Outcomes, some_of
from trainwarden.cli.plugin.session import Session
from trainwarden.clients.kube import ApiError
from trainwarden.decisions.monitor.exporters import purpose_of
from trainwarden.decisions.placement.hardware import stated_models
from trainwarden.decisions.scheduling import has_labels
from trainwarden.model.cluster import Node
from trainwarden.protocol import layout, state

# Labels that say a GPU is fitted, whether or not a device plugin offers it.
_FITTED_LABELS = (
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/amd-gpu",
    "cloud.google.com/gke-accelerator",
)


async def _all_nodes(session: Session) -> list[Node]:
    return [Node.from_body(body) async for body in session.kube.list(NODES)]


async def examine_nodes(session: Session) -> Outcomes:
    nodes = [node for node in await _all_nodes(session) if not node.parked]
    offering = [node for node in nodes if node.gpus]
    plugin = "Run the vendor's driver and device plugin there: NVIDIA's or AMD's GPU Operator has both."
    if fitted := [
        node.name
        for node in nodes
        if node.ready
        and not node.gpus
        and any(node.meta.labels.get(label, "false") != "false" for label in _FITTED_LABELS)
    ]:
        yield "Failed", f"Labelled as having GPUs, but offering none: {some_of(fitted)}.", plugin
    if not offering:
        fix = f"Nothing, if the pools are at zero or jobs run on CPUs. Otherwise: {plugin}"
        yield "Warning", "No node that is on offers GPUs.", fix
    elif unnamed := [node.name for node in offering if not stated_models(node.meta.labels, _vendor(node))]:
        fix = (
            "Run GPU Feature Discovery or AMD's node labeller, or label it yourself, as in: "
            f"kubectl label node {unnamed[0]} accelerator=H100"
        )
        yield "Warning", f"No label names the GPU model of {some_of(unnamed)}, so `models` cannot match.", fix
    else:
        yield "Passed", f"Labels name the GPU model of {some_of([node.name for node in offering])}.", None


def _vendor(node: Node) -> Vendor:
    return vendor_of(next(iter(node.gpus))) or Vendor.CPU


async def examine_exporters(session: Session) -> Outcomes:
    monitors = [parse_monitor(body) async for body in session.kube.list(GPU_MONITORS)]
    for monitor in monitors:
        name, status = monitor.meta.name, monitor.status
        failing = [each for each in status.conditions if each.status == "False"]
        if status.observed_generation != monitor.meta.generation:
            yield "Warning", f"GPUMonitor {name} has not been acted on yet.", "See that the operator leads."
        elif failing:
            fix = f"Correct that, or the spec: kubectl edit gpumonitor {name}"
            yield "Failed", f"GPUMonitor {name}: {failing[0].reason}: {failing[0].message}", fix
        elif status.exporters:
            yield "Passed", f"GPUMonitor {name} reads {some_of(status.exporters)} through Prometheus.", None
        else:
            yield "Warning", f"GPUMonitor {name} has read no GPU yet.", "Check that its nodeSelector matches."
        if status.missing_metrics:
            lacking = "; ".join(f"{each}, {purpose_of(each)}" for each in status.missing_metrics)
            fix = "Switch them on in the exporter (dcgm-exporter's counters file), and do not drop them."
            yield "Warning", f"Prometheus lacks these for GPUMonitor {name}: {lacking}.", fix
        unknown = [node for node in status.nodes if node.state == NodeState.UNKNOWN]
        if unknown and not failing:
            finding = f"Unknown to {name}: {some_of([node.name for node in unknown])}. {unknown[0].reason}"
            yield "Warning", finding, "If that lasts, check that an exporter runs there and is scraped."
    selectors = [monitor.spec.node_selector for monitor in monitors if monitor.spec]
    if unwatched := [
        node.name
        for node in await _all_nodes(session)
        if node.gpus and not any(has_labels(node.meta.labels, each) for each in selectors)
    ]:
        fix = (
            "Create one with spec.prometheus.url. Jobs are healed without it, but there are no GPU readings."
        )
        yield "Warning", f"No GPUMonitor watches {some_of(unwatched)}.", fix
    elif not monitors:
        yield "Skipped", "There is no GPUMonitor, and no GPU node for one to watch.", None


async def examine_collectors(session: Session) -> Outcomes:
    jobs = await session.jobs(session.namespace)
    running = [
        job
        for job in jobs
        if job.status.phase is Phase.RUNNING and job.status.placement and job.status.placement.collector
    ]
    if not running:
        yield "Skipped", f"No job with a collector runs in namespace {session.namespace}.", None
        return
    allow = f"Allow TCP port {layout.COLLECTOR_PORT} of training pods in network policies and firewalls"
    if cut_off := [
        job.meta.name
        for job in running
        if (progressing := job.status.condition("Progressing"))
        and progressing.reason == "CollectorUnreachable"
    ]:
        yield "Failed", f"The operator cannot reach {some_of(cut_off)}.", f"{allow}, from the operator."
    else:
        yield "Passed", f"The operator reaches {some_of([job.meta.name for job in running])}.", None
    for worker in (await session.workers(running[0]))[:1]:
        try:
            await session.ask_pod(worker.pod.meta, layout.COLLECTOR_PORT, layout.STATE_PATH, state.MAX_BYTES)
        except ApiError as error:
            if error.status == 403:
                raise
            finding = f"The API server cannot reach pod {worker.pod.meta.name}, as `status` needs: {error}"
            yield "Warning", finding, f"{allow}, from the control plane."
        else:
            yield "Passed", f"The API server reaches pod {worker.pod.meta.name}, as `status` needs.", None
