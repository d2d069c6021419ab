"""Thousands of workers for a control plane that runs no pods: their Pod objects, and their collectors."""

import asyncio
import ipaddress
import resource
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from http import HTTPStatus

from aiohttp import web

from dev.cluster.api import Api, Object
from dev.host.processes import in_parallel
from trainwarden.api.names import INDEX_LABEL, JOB_LABEL, JOB_NAME_LABEL
from trainwarden.protocol import delivery, news
from trainwarden.protocol.commands import Command
from trainwarden.protocol.layout import COLLECTOR, COLLECTOR_PORT, TRAINER
from trainwarden.protocol.measurements import Measurements, Split, VolumeUsage
from trainwarden.protocol.state import WorkerState
from trainwarden.protocol.waits import Collective, Entered, RankWait, WaitKind

_FIRST_ADDRESS = ipaddress.ip_address("127.80.0.1")
_MEASUREMENTS = Measurements(
    window=30,
    step_seconds=1,
    best_step_seconds=1,
    ranks=(Split(0, 0.02, 0.1),),
    ethernet_sent=1e8,
    ethernet_received=1e8,
    volumes=(VolumeUsage("/data", 0.001),),
    loss=0.3,
    first_loss=2.3,
    gradient_norm=1.1,
    learning_rate=0.001,
)


@dataclass
class Training:
    """One job, whose workers take a step a second until it hangs. Times are on the monotonic clock."""

    began: float = field(default_factory=time.monotonic)
    hung: float | None = None
    asked: float = 0  # when a collector was first polled, since this was last reset
    stops: dict[str, float] = field(default_factory=dict)  # when each pod was first told to stop
    starts: dict[str, float] = field(default_factory=dict)  # and to run again
    commands: dict[str, Command] = field(default_factory=dict)
    indexes: dict[str, int] = field(default_factory=dict)  # by pod UID
    late_rank: WaitKind | None = None  # if set, ranks report their waits in a hang: all wait for the last

    def state(self, pod_uid: str) -> WorkerState:
        now = time.monotonic()
        self.asked = self.asked or now
        command = self.commands.get(pod_uid, Command())
        attempt = max(1, command.run)
        latest = min(self.hung, now) if self.hung and attempt == 1 else now
        return WorkerState(
            pod_uid,
            attempt=attempt,
            takes_commands=True,
            stopped=command.stop >= attempt,
            dumped=command.dump,
            age=now - self.began,
            steps=1 + int(latest - self.began),
            step=1 + int(latest - self.began),
            first_step_age=now - self.began,
            has_signal=True,
            quiet=now - latest,
            loss=0.3,
            measurements=_MEASUREMENTS,
            waits=self._waits(self.indexes[pod_uid], now - latest),
        )

    def _waits(self, index: int, seconds: float) -> tuple[RankWait, ...]:
        if self.late_rank is None or not seconds:
            return ()
        if index == len(self.indexes) - 1:
            return (RankWait((index,), self.late_rank, "busy", "train.py:9 in step", seconds),)
        pending = Collective("nccl:0", 7, "all_reduce", count=len(self.indexes), stride=1)
        wait = RankWait((index,), WaitKind.PEERS, "waiting for its peers", "train.py:12 in step", seconds)
        return (replace(wait, pending=(pending,), entered=(Entered("nccl:0", 7),)),)

    def apply(self, pod_uid: str, command: Command) -> None:
        self.commands[pod_uid] = command
        if command.stop:
            self.stops.setdefault(pod_uid, time.monotonic())
        if command.run:
            self.starts.setdefault(pod_uid, time.monotonic())


class Workers:
    """Each pod has a loopback address of its own."""

    def __init__(self) -> None:
        self.trainings: dict[str, Training] = {}
        self._pods: dict[str, tuple[Training, str]] = {}
        self._listeners: list[asyncio.Server] = []
        max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
        self._addresses = map(str, map(_FIRST_ADDRESS.__add__, range(2**16)))
        self._udp = socket.socket(type=socket.SOCK_DGRAM)
        self._lock = threading.Lock()
        self._loop = asyncio.new_event_loop()
        self._server = web.Server(self._answer, loop=self._loop, access_log=None)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def start(self, api: Api, jobs: list[Object], nodes: int) -> None:
        self.start_on(api, jobs, [f"node-{number}" for number in range(nodes)])

    def start_on(self, api: Api, jobs: list[Object], nodes: Sequence[str]) -> None:
        """Does for each Job what its controller, the scheduler and the kubelets would."""
        places = [(job, index) for job in jobs for index in range(job["spec"]["completions"])]
        for job in jobs:
            self.trainings[job["metadata"]["labels"][JOB_LABEL]] = Training()
        in_parallel(lambda n: self._start_pod(api, *places[n], nodes[n % len(nodes)]), range(len(places)))

    def close(self) -> None:
        while self._listeners:
            self._loop.call_soon_threadsafe(self._listeners.pop().close)

    def _start_pod(self, api: Api, job: Object, index: int, node: str) -> None:
        name, template = job["metadata"]["name"], job["spec"]["template"]
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
        metadata = {
            **template["metadata"],
            "generateName": f"{name}-{index}-",
            "labels": template["metadata"]["labels"] | {INDEX_LABEL: str(index), JOB_NAME_LABEL: name},
            "ownerReferences": [owner | {"controller": True}],
        }
        body = {"metadata": metadata, "spec": template["spec"] | {"nodeName": node}}
        pod = api.send("POST", f"/api/v1/namespaces/{api.namespace}/pods", body)["metadata"]
        with self._lock:
            address = next(self._addresses)
        training = self.trainings[metadata["labels"][JOB_LABEL]]
        training.indexes[pod["uid"]] = index
        self._pods[address] = training, pod["uid"]
        listening = self._loop.create_server(self._server, address, COLLECTOR_PORT)
        self._listeners.append(asyncio.run_coroutine_threadsafe(listening, self._loop).result(60))
        running = {"state": {"running": {}}, "ready": True, "restartCount": 0, "image": "x", "imageID": "x"}
        status = {
            "phase": "Running",
            "podIP": address,
            "initContainerStatuses": [running | {"name": COLLECTOR, "started": True}],
            "containerStatuses": [running | {"name": TRAINER}],
        }
        api.patch("Pod", pod["name"], {"status": status}, "status")

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        training, uid = self._pods[request.host.partition(":")[0]]
        if request.path == delivery.PATH:
            training.apply(uid, Command.decode(request.headers[delivery.COMMAND_HEADER]))
            operator = request.remote, int(request.headers[news.NEWS_HEADER])
            self._udp.sendto(news.encode(uid), operator)
            return web.Response(status=HTTPStatus.ACCEPTED)
        return web.Response(body=training.state(uid).encode())
