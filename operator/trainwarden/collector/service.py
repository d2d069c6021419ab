"""The collector's loop: look at the pod every second and at the doorbell, and answer requests in between."""

import argparse
import os
import selectors
import stat
import time
from contextlib import suppress
from http import HTTPStatus

from trainwarden.collector import metrics
from trainwarden.collector.checkpoints import CheckpointWatcher
from trainwarden.collector.news import Newscaster
from trainwarden.collector.pod import Pod
from trainwarden.collector.server import Request, Response, Server
from trainwarden.protocol import layout
from trainwarden.protocol.news import NEWS_HEADER

_SAMPLE_SECONDS = 1.0
_STARTING_SAMPLE_SECONDS = 0.05  # until the doorbell has been installed
_FRESH_SECONDS = 0.05  # however many ask, the pod is looked at no more often than this
_DOORBELL_SECONDS = 0.005  # nor, however hard it is rung, than this


class Service:
    def __init__(self, pod: Pod, root: str, port: int) -> None:
        self._pod, self._root, self._port = pod, root, port
        self._selector = selectors.DefaultSelector()
        self._server = Server(self._selector, self._answer)
        self._news = Newscaster()
        self._has_doorbell = False
        self._refreshed_at = 0.0
        self._last_complaint = ""

    def run(self) -> None:
        """Never ends. A sidecar that crashes as the pod starts would hold the trainer back."""
        while True:
            try:
                self._turn()
            except Exception as error:
                self._complain(f"starting afresh after {error!a:.300}")
                self._pod.forget()
                time.sleep(_SAMPLE_SECONDS)

    def _turn(self) -> None:
        period = _SAMPLE_SECONDS if self._has_doorbell else _STARTING_SAMPLE_SECONDS
        if time.monotonic() >= self._refreshed_at + period:
            self._open()
            self._server.drop_slow_clients()
            self._refresh()
        for key, _ in self._selector.select(self._refreshed_at + period - time.monotonic()):
            key.data()

    def _open(self) -> None:
        if not self._server.is_listening:
            try:
                self._server.listen(self._port)
            except OSError as error:
                self._complain(f"cannot listen on port {self._port}, and will keep trying: {error.strerror}")
        path = f"{self._root}/{layout.DOORBELL}"
        with suppress(OSError):
            if not self._has_doorbell and stat.S_ISFIFO(os.lstat(path).st_mode):
                doorbell = os.open(path, os.O_RDWR | os.O_NONBLOCK)
                self._selector.register(doorbell, selectors.EVENT_READ, lambda: self._hear(doorbell))
                self._has_doorbell = True

    def _hear(self, doorbell: int) -> None:
        time.sleep(max(0, self._refreshed_at + _DOORBELL_SECONDS - time.monotonic()))
        with suppress(BlockingIOError):
            os.read(doorbell, 65536)
        self._refresh()

    def _refresh(self) -> None:
        self._refreshed_at = time.monotonic()
        own_bytes, self._server.bytes_moved = self._server.bytes_moved, 0
        self._pod.refresh(own_bytes)
        self._news.publish(self._pod.state)

    def _answer(self, request: Request) -> Response:
        if request.path == layout.METRICS_PATH:
            return Response(
                HTTPStatus.OK, metrics.render(self._pod.state, self._pod.memory), metrics.CONTENT_TYPE
            )
        if request.path != layout.STATE_PATH:
            return Response(
                HTTPStatus.NOT_FOUND, f"Try {layout.METRICS_PATH} or {layout.STATE_PATH}\n".encode()
            )
        if time.monotonic() - self._refreshed_at > _FRESH_SECONDS:
            self._refresh()
        self._news.subscribe(request.host, request.headers.get(NEWS_HEADER.lower(), ""))
        return Response(HTTPStatus.OK, self._pod.state.encode(), "application/json")

    def _complain(self, message: str) -> None:
        if message != self._last_complaint:
            print(message, flush=True)
        self._last_complaint = message


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m trainwarden.collector", description="A training pod's sidecar."
    )
    parser.add_argument("--root", default=str(layout.ROOT), help="where the pod's shared volumes are")
    parser.add_argument("--port", type=int, default=layout.COLLECTOR_PORT)
    parser.add_argument("--checkpoints", help="a folder in which any write counts as progress")
    options = parser.parse_args()

    checkpoints = CheckpointWatcher(options.checkpoints) if options.checkpoints else None
    if checkpoints:
        checkpoints.start()
    pod = Pod(options.root, os.environ.get(layout.POD_UID_VARIABLE, ""), checkpoints)
    Service(pod, options.root, options.port).run()
