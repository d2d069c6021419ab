"""Sends a UDP datagram to the latest clients of `/state` when it has changed in an important way."""

import socket
from contextlib import suppress

from trainwarden.collector.server import open_socket
from trainwarden.protocol import news
from trainwarden.protocol.state import WorkerState
from trainwarden.protocol.waits import DEADLOCK_SECONDS

_MAX_LISTENERS = 4


class ChangeNotifier:
    def __init__(self) -> None:
        self._socket = open_socket(socket.SOCK_DGRAM)
        self._listeners: list[tuple[str, int]] = []
        self._sent: object = None

    def subscribe(self, host: str, port: str) -> None:
        if port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536:
            others = [listener for listener in self._listeners if listener != (host, int(port))]
            self._listeners = [(host, int(port)), *others][:_MAX_LISTENERS]

    def publish(self, state: WorkerState) -> None:
        summary = (
            state.attempt,
            state.stopped,
            state.exit_code,
            state.rank_exit_code,
            state.dumped,
            state.steps > 0,
            state.terminating,
            state.saving and (state.saving.answered, state.saving.failure, bool(state.saving.resumed)),
            # A deadlock may be provable now.
            any(wait.pending and wait.seconds >= DEADLOCK_SECONDS for wait in state.waits),
        )
        if summary == self._sent:
            return
        self._sent = summary
        for listener in self._listeners:
            with suppress(OSError):
                self._socket.sendto(news.encode(state.pod_uid), listener)
