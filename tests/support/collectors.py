"""Stand-ins for the collectors of pods that never run, each at a loopback address of its own."""

import contextlib
import itertools
import socket
import socketserver
import threading

from tests.support.jobs import bound_pods
from tests.support.workers import set_trainer
from trainwarden.protocol.layout import COLLECTOR, COLLECTOR_PORT

OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


class Collectors(contextlib.ExitStack):
    def __init__(self, api):
        super().__init__()
        self._api = api
        self._addresses = (f"127.78.0.{number}" for number in itertools.count(1))

    def listen(self, answer):
        """`answer` gets each connection once its request is in. Returns the address."""

        class Handler(socketserver.StreamRequestHandler):
            timeout = 60

            def handle(self):
                with contextlib.suppress(OSError):  # the operator has hung up
                    while self.rfile.readline().strip():
                        pass
                    answer(self.connection)

        address = next(self._addresses)
        server = self.enter_context(_Server((address, COLLECTOR_PORT), Handler))
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.callback(server.shutdown)
        return address

    def run(self, name, answer):
        """Starts that job's one worker. `answer` also gets the UID of its pod."""
        (pod,) = bound_pods(self._api, 1, name)
        address = self.listen(lambda connection: answer(connection, pod["metadata"]["uid"]))
        running = {"state": {"running": {}}, "ready": True, "restartCount": 0, "image": "x", "imageID": "x"}
        sidecar = [running | {"name": COLLECTOR}]
        set_trainer(self._api, pod, "Running", {"running": {}}, podIP=address, initContainerStatuses=sidecar)
        return pod


def is_open(connection):
    """For one with no timeout, on which the other side has nothing more to say."""
    try:
        return connection.recv(1, socket.MSG_DONTWAIT | socket.MSG_PEEK) != b""
    except BlockingIOError:
        return True
    except OSError:
        return False
