"""Fake hardware: the GPUs' metrics exporters, and a webhook that powers nodes off and on."""

import json
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from dev.cluster.api import Api, Object, condition
from dev.fakes import dra_devices, dra_series, gpu_nodes

_IDLE_WATTS, _WORKING_WATTS = 70, 550


class Service:
    """An HTTP server on loopback."""

    def __init__(self) -> None:
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                status, text = answer(self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)))
                self.send_response(status)
                self.send_header("Content-Type", "application/json" if text[:1] == "[" else "text/plain")
                self.end_headers()
                self.wfile.write(text.encode())

            do_POST = do_GET

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # type: ignore[method-assign]  # a client that hung up
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}"

    def _answer(self, path: str, body: bytes) -> tuple[int, str]:
        raise NotImplementedError

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


class GpuExporter(Service):
    """Answers for each Ready GPU node as dcgm-exporter or AMD's device-metrics-exporter would.

    A GPU reads 100% while a running pod holds it and 0 otherwise, unless `set` says something else.
    """

    def __init__(self, api: Api) -> None:
        super().__init__()
        self._api = api.within("")
        self._readings: dict[str, tuple[float | None, float | None]] = {}
        self._hidden: set[str] = set()
        self.more: dict[str, Object] = {}  # for a node: its GPUs' metrics, added or in place of the usual
        self.labels_claims = True  # whether a claimed GPU's series name its pod: KUBERNETES_ENABLE_DRA
        self.scrape_config = {
            "job_name": "gpus",
            "http_sd_configs": [{"url": f"{self.url}/targets", "refresh_interval": "1s"}],
        }

    def set(self, node: str, utilization: float | None = None, power: float | None = None) -> None:
        """Make every GPU of a node read this percentage, these watts, or both."""
        self._readings[node] = (utilization, power)

    def hide(self, node: str) -> None:
        self._hidden.add(node)

    def reset(self, node: str) -> None:
        self._readings.pop(node, None)
        self._hidden.discard(node)
        self.more.pop(node, None)

    def _answer(self, path: str, body: bytes) -> tuple[int, str]:
        if path == "/targets":
            names = [node["metadata"]["name"] for node in self._api.list("Node")]
            labels = [{"__metrics_path__": f"/{name}", "instance": f"{name}:9400"} for name in names]
            return 200, json.dumps([{"targets": [self.address], "labels": each} for each in labels])
        node = self._api.get("Node", path[1:])
        if not node or path[1:] in self._hidden or condition(node, "Ready").get("status") != "True":
            return 503, ""
        return 200, "".join(self._series(node))

    def _series(self, node: Object) -> Iterator[str]:
        name = node["metadata"]["name"]
        set_percent, set_watts = self._readings.get(name, (None, None))
        for gpu in self._gpus(node):
            percent = (100 if gpu.in_use else 0) if set_percent is None else set_percent
            watts = (_WORKING_WATTS if percent else _IDLE_WATTS) if set_watts is None else set_watts
            labels, values = _FORMATS[gpu.vendor](name, gpu.number, percent, watts)
            if "GPU_I_ID" in gpu.labels:
                del values["DCGM_FI_DEV_GPU_UTIL"]  # DCGM has none for a MIG device
            elif gpu.labels.get("gpu_compute_partition_type", "spx") != "spx":
                values["gpu_gfx_busy_instantaneous"] = values.pop("gpu_gfx_activity")
            values |= self.more.get(name, {})
            pairs = ",".join(f'{key}="{value}"' for key, value in (labels | gpu.labels).items())
            yield from (f"{metric}{{{pairs}}} {value}\n" for metric, value in values.items())

    def _gpus(self, node: Object) -> list[gpu_nodes.ExportedGpu]:
        name = node["metadata"]["name"]
        pods = self._api.list("Pod", fields=f"spec.nodeName={name},status.phase=Running")
        gpus = []
        for vendor, resource in gpu_nodes.RESOURCES.items():
            holders = list(_holders(pods, resource))
            for index in range(int(node["status"]["capacity"].get(resource, 0))):
                holder = holders[index] if index < len(holders) else {}
                gpus.append(gpu_nodes.ExportedGpu(vendor, index, bool(holder), holder))
        if gpus or not dra_devices.SERVED:
            return gpus
        slices = self._api.list("ResourceSlice", fields=f"spec.nodeName={name}")
        claims = self._api.list("ResourceClaim") if slices else []
        return list(dra_series.exported_gpus(slices, claims, pods, self.labels_claims))


def _holders(pods: list[Object], resource: str) -> Iterator[dict[str, str]]:
    """The workload labels of each GPU in use."""
    for pod in pods:
        owner = {"pod": pod["metadata"]["name"], "namespace": pod["metadata"]["namespace"]}
        for container in pod["spec"]["containers"]:
            count = int(container["resources"].get("limits", {}).get(resource, 0))
            yield from [{**owner, "container": container["name"]}] * count


def _dcgm(node: str, index: int, percent: float, watts: float) -> tuple[Object, Object]:
    labels = {
        "gpu": index,
        "UUID": dra_devices.gpu_uuid(node, index),
        "device": f"nvidia{index}",
        "modelName": "NVIDIA H100 80GB HBM3",
        "Hostname": node,
    }
    used = 40_000 if percent else 0
    return labels, {
        "DCGM_FI_DEV_GPU_UTIL": percent,
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE": percent / 100,
        "DCGM_FI_DEV_POWER_USAGE": watts,
        "DCGM_FI_DEV_FB_USED": used,
        "DCGM_FI_DEV_FB_FREE": 81_559 - used,
    }


def _amd(node: str, index: int, percent: float, watts: float) -> tuple[Object, Object]:
    labels = {
        "gpu_id": index,
        "card_model": "102-G30211-00",
        "gpu_partition_id": 0,
        "gpu_compute_partition_type": "spx",
        "hostname": node,
    }
    return labels, {
        "gpu_gfx_activity": percent,
        "gpu_power_usage": watts,
        "gpu_used_vram": 40_000 if percent else 0,
        "gpu_total_vram": 196_592,
        "gpu_health": 1,
    }


_FORMATS = {"CUDA": _dcgm, "ROCm": _amd}


class PowerWebhook(Service):
    """Records each call and, like real hardware, accepts it at once and carries it out afterwards."""

    def __init__(self, switch: Callable[[str, bool], None]) -> None:
        super().__init__()
        self.calls: list[Object] = []
        self.status = 202
        self._switch = switch
        self._worker = ThreadPoolExecutor(1)
        self._accepted: list[Future[None]] = []

    def _answer(self, path: str, body: bytes) -> tuple[int, str]:
        call = json.loads(body)
        self.calls.append(call)
        if self.status < 300:
            on = {"PowerOn": True, "PowerOff": False}[call["action"]]
            self._accepted.append(self._worker.submit(self._switch, call["node"], on))
        return self.status, ""

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._worker.shutdown()
        for outcome in self._accepted:
            outcome.result()
