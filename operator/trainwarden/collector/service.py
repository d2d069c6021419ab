"""The collector's loop: samples the pod every second and at each wake-up, and answers requests in between."""

import argparse
import dataclasses
import os
import selectors
import signal
import stat
import time
from contextlib import suppress
from http import HTTPStatus
from typing import NoReturn

from trainwarden.collector import metrics
from trainwarden.collector.checkpoints import CheckpointWatcher
from trainwarden.collector.delivery import deliver, has_token
from trainwarden.collector.fence import watch_fence
from trainwarden.collector.news import ChangeNotifier
from trainwarden.collector.pod import PodFiles
from trainwarden.collector.server import HttpRequest, HttpServer, Response
from trainwarden.collector.storage import StorageProbe
from trainwarden.protocol import delivery, layout, measurements
from trainwarden.protocol.news import NEWS_HEADER

_SAMPLE_SECONDS = 1.0
_STARTING_SAMPLE_SECONDS = 0.05  # until the doorbell has been installed
_FRESH_SECONDS = 0.05  # requests cause a sample at most this often
_DOORBELL_SECONDS = 0.005  # and the doorbell at most this often


class _Terminated(BaseException):
    pass


def _raise_terminated(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Terminated


class CollectorService:
    def __init__(self, pod: PodFiles, root: str, port: int, termination_log: str) -> None:
        self._pod, self._root, self._port, self._termination_log = pod, root, port, termination_log
        self._selector = selectors.DefaultSelector()
        self._server = HttpServer(self._selector, self._answer)
        self._news = ChangeNotifier()
        self._has_doorbell = False
        self._refreshed_at = 0.0
        self._last_logged = ""

    def run(self) -> None:
        """Ends only on SIGTERM. A sidecar that crashes as the pod starts would hold the trainer back."""
        signal.signal(signal.SIGTERM, _raise_terminated)
        try:
            self._serve()
        except _Terminated:
            self._exit()

    def _exit(self) -> NoReturn:
        """Writes the last step, save and results as the termination message, which the pod's status gets."""
        with suppress(Exception):
            message = self._pod.last_state().encode_briefly()
            os.write(os.open(self._termination_log, os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK), message)
        os._exit(0)  # a thread stuck on a dead mount would hold up an orderly exit

    def _serve(self) -> None:
        while True:
            try:
                self._run_once()
            except Exception as error:
                self._log_once(f"starting afresh after {error!a:.300}")
                self._pod.reset()
                time.sleep(_SAMPLE_SECONDS)

    def _run_once(self) -> None:
        period = _SAMPLE_SECONDS if self._has_doorbell else _STARTING_SAMPLE_SECONDS
        if time.monotonic() >= self._refreshed_at + period:
            self._open()
            self._server.drop_slow_clients()
            self._refresh()
        for key, _ in self._selector.select(self._refreshed_at + period - time.monotonic()):
            key.data()

    def _open(self) -> None:
        if self._port not in self._server.ports:
            try:
                self._server.listen(self._port)
            except OSError as error:
                self._log_once(f"cannot listen on port {self._port}, and will keep trying: {error.strerror}")
                if not self._server.ports:
                    with suppress(OSError):
                        self._server.listen(layout.spare_port(self._pod.state.pod_uid))
        path = f"{self._root}/{layout.DOORBELL}"
        with suppress(OSError):
            if not self._has_doorbell and stat.S_ISFIFO(os.lstat(path).st_mode):
                doorbell = os.open(path, os.O_RDWR | os.O_NONBLOCK)
                self._selector.register(doorbell, selectors.EVENT_READ, lambda: self._on_doorbell(doorbell))
                self._has_doorbell = True

    def _on_doorbell(self, doorbell: int) -> None:
        time.sleep(max(0, self._refreshed_at + _DOORBELL_SECONDS - time.monotonic()))
        with suppress(BlockingIOError):
            os.read(doorbell, 65536)
        self._refresh()

    def _refresh(self) -> None:
        self._refreshed_at = time.monotonic()
        self._pod.refresh()
        self._news.publish(self._pod.state)

    def _answer(self, request: HttpRequest) -> Response:
        if (request.method, request.path) == ("POST", delivery.PATH):
            return deliver(self._root, request)
        if request.method != "GET":
            return Response(HTTPStatus.METHOD_NOT_ALLOWED)
        if request.path == layout.METRICS_PATH:
            return Response(
                HTTPStatus.OK,
                metrics.render(self._pod.state, self._pod.counters, self._pod.measuring),
                metrics.CONTENT_TYPE,
            )
        if request.path == measurements.PATH:
            return Response(HTTPStatus.OK, self._pod.measuring.report().encode(), "application/json")
        if request.path != layout.STATE_PATH:
            return Response(
                HTTPStatus.NOT_FOUND,
                f"Try {layout.METRICS_PATH}, {measurements.PATH} or {layout.STATE_PATH}\n".encode(),
            )
        if time.monotonic() - self._refreshed_at > _FRESH_SECONDS:
            self._refresh()
        self._news.subscribe(request.host, request.headers.get(NEWS_HEADER.lower(), ""))
        state = dataclasses.replace(self._pod.state, measurements=self._pod.measuring.recent)
        if not has_token(self._root, request):
            waits = tuple(wait.redacted() for wait in state.waits)
            state = dataclasses.replace(state, waits=waits, saving=state.saving and state.saving.redacted())
        return Response(HTTPStatus.OK, state.encode(), "application/json")

    def _log_once(self, message: str) -> None:
        if message != self._last_logged:
            print(message, flush=True)
        self._last_logged = message


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m trainwarden.collector", description="A training pod's sidecar."
    )
    parser.add_argument("--root", default=str(layout.ROOT), help="where the pod's shared volumes are")
    parser.add_argument("--port", type=int, default=layout.COLLECTOR_PORT)
    parser.add_argument("--checkpoints", help="a folder in which the trainer's writes are progress")
    parser.add_argument("--job", help="the job's name, to watch for newer pods on that volume")
    parser.add_argument("--placed", type=int, default=0, help="when this pod's Job was made")
    parser.add_argument("--termination-log", default="/dev/termination-log", help="gets the state on SIGTERM")
    for flag, purpose in (("--volume", "a volume to time"), ("--read-only-volume", "one to time by reading")):
        parser.add_argument(flag, action="append", default=[], metavar="NAME=FOLDER", help=purpose)
    options = parser.parse_args()

    probes = [
        StorageProbe(name, folder, may_read=may_read, holds_checkpoints=folder == options.checkpoints)
        for volumes, may_read in ((options.read_only_volume, True), (options.volume, False))
        for name, _, folder in (volume.rpartition("=") for volume in volumes)
    ][: measurements.MAX_VOLUMES]
    for probe in probes:
        probe.start()

    checkpoints = CheckpointWatcher(options.checkpoints) if options.checkpoints else None
    if checkpoints:
        checkpoints.start()
    if checkpoints and options.job:
        watch_fence(options.root, options.checkpoints, options.job, options.placed)
    pod = PodFiles(options.root, os.environ.get(layout.POD_UID_VARIABLE, ""), checkpoints, probes)
    CollectorService(pod, options.root, options.port, options.termination_log).run()
