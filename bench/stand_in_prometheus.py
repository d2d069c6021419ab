"""Answers a monitor's queries as a Prometheus with dcgm-exporter's default counters would, for any fleet."""

import json
import re
import time
import uuid
from collections.abc import Iterator
from urllib.parse import parse_qs, urlsplit

from dev.fakes.hardware import Service

GPUS_PER_NODE = 8
SCRAPE_SECONDS = 15
# For a busy GPU and for an idle one.
VALUES = {
    "DEV_GPU_UTIL": (95, 0),
    "PROF_GR_ENGINE_ACTIVE": (0.95, 0),
    "PROF_PIPE_TENSOR_ACTIVE": (0.5, 0),
    "DEV_MEM_COPY_UTIL": (40, 0),
    "DEV_ENC_UTIL": (0, 0),
    "DEV_DEC_UTIL": (0, 0),
    "DEV_FB_USED": (70000, 0),
    "DEV_FB_FREE": (10500, 80500),
    "DEV_FB_RESERVED": (500, 500),
    "DEV_POWER_USAGE": (600, 70),
    "DEV_TOTAL_ENERGY_CONSUMPTION": (9e11, 1e11),
    "DEV_GPU_TEMP": (70, 30),
    "DEV_XID_ERRORS": (0, 0),
    "DEV_ROW_REMAP_FAILURE": (0, 0),
    "DEV_UNCORRECTABLE_REMAPPED_ROWS": (0, 0),
}


def is_busy(node: int) -> bool:
    return node % 10 > 0


def gpu_labels(nodes: int) -> Iterator[tuple[dict[str, str], bool]]:
    """The labels of each GPU, and whether it is idle."""
    for node in range(nodes):
        holder = {
            "exported_namespace": "team",
            "exported_pod": f"worker-{node}",
            "exported_container": "trainer",
        }
        for index in range(GPUS_PER_NODE):
            labels = {
                "Hostname": f"node-{node}",
                "UUID": f"GPU-{uuid.UUID(int=node * GPUS_PER_NODE + index)}",
                "gpu": str(index),
                "device": f"nvidia{index}",
                "pci_bus_id": f"00000000:{index:02}:00.0",
                "modelName": "NVIDIA H100 80GB HBM3",
                "instance": f"10.1.{node // 250}.{node % 250}:9400",
                "job": "dcgm-exporter",
                "namespace": "gpu-operator",
                "pod": f"dcgm-exporter-{node}",
                "container": "exporter",
            }
            yield labels | (holder if is_busy(node) else {}), not is_busy(node)


class StandInPrometheus(Service):
    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.largest_reply = 0
        self._gpus = [
            (json.dumps(labels), json.dumps({key: labels[key] for key in ("Hostname", "UUID", "gpu")}), idle)
            for labels, idle in gpu_labels(nodes)
        ]

    def _answer(self, path: str, body: bytes) -> tuple[int, str]:
        series = ",".join(self._series(parse_qs(urlsplit(path).query)["query"][0], round(time.time(), 3)))
        self.largest_reply = max(self.largest_reply, len(series))
        return 200, f'{{"status":"success","data":{{"result":[{series}]}}}}'

    def _series(self, query: str, now: float) -> Iterator[str]:
        name = re.search(r"DCGM_FI_(\w+)", query)
        if not name or not (values := VALUES.get(name[1])):
            return
        if span := re.fullmatch(r"DCGM_FI_DEV_GPU_UTIL\[(\d+)s\]", query):
            ages = range(int(span[1]) - 1, 0, -SCRAPE_SECONDS)
            samples = [json.dumps([[round(now - age, 3), str(value)] for age in ages]) for value in values]
            yield from (f'{{"metric":{labels},"values":{samples[idle]}}}' for labels, _, idle in self._gpus)
        elif query.startswith("max"):
            rise = now if "ENERGY" in query else 0
            for _, labels, idle in self._gpus:
                if values[idle] or ">=" not in query:
                    yield f'{{"metric":{labels},"value":[{now},"{values[idle] + rise}"]}}'
