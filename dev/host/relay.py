"""TCP forwarding between this machine's loopback and a cluster's network."""

import contextlib
import socket
import threading
from collections.abc import Callable

Address = tuple[str, int]


class Relay:
    """Listens on a free port of `host`, and joins each caller to `target`."""

    def __init__(
        self,
        host: str,
        target: Address,
        listening: Callable[[], socket.socket] = socket.socket,
        calling: Callable[[], socket.socket] = socket.socket,
    ) -> None:
        self._target = target
        self._calling = calling
        self._listener = listening()
        self._listener.bind((host, 0))
        self._listener.listen(128)
        self.address = f"{host}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                threading.Thread(target=self._join, args=[caller], daemon=True).start()

    def _join(self, caller: socket.socket) -> None:
        with contextlib.suppress(OSError), caller, self._calling() as callee:
            callee.connect(self._target)
            answers = threading.Thread(target=_copy, args=[callee, caller], daemon=True)
            answers.start()
            _copy(caller, callee)
            answers.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
