"""`waits.py KIND [FILE]`: a loop that loses its time in one way, for `trace` to name."""

import mmap
import os
import socket
import sys
import threading
import time


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


def mapped():
    # Private, since the slow mount allows no other kind. Each new mapping reads the file again.
    with open(sys.argv[2], "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as data:
        return data[0]


def read():
    with open(sys.argv[2], "rb", buffering=0) as file:
        return file.read(4096)


def loader():
    """The faults are a child's, for which this process waits on a pipe."""
    batches, sink = os.pipe()
    if not os.fork():
        while True:
            os.write(sink, bytes([mapped()]))
    return lambda: os.read(batches, 1)


def locked():
    lock, held, wanted = threading.Lock(), threading.Semaphore(0), threading.Semaphore(1)

    def hold():
        while wanted.acquire():
            with lock:
                held.release()
                time.sleep(0.2)

    def step():
        held.acquire()
        with lock:
            wanted.release()

    threading.Thread(target=hold, daemon=True).start()
    return step


def stuck():
    lock = threading.Lock()
    lock.acquire()
    return lock.acquire


def network():
    server = socket.create_server(("127.0.0.1", 0))
    client = socket.create_connection(server.getsockname())
    peer, _ = server.accept()

    def send():
        while peer.send(b"."):
            time.sleep(0.1)

    threading.Thread(target=send, daemon=True).start()
    client.settimeout(600)  # so that Python waits in poll, which does not say for what
    return lambda: client.recv(1)


KINDS = {
    "mapped": lambda: mapped,
    "read": lambda: read,
    "compute": lambda: lambda: compute(0.02),
    "sleep": lambda: lambda: time.sleep(0.1),
    **{setup.__name__: setup for setup in (loader, locked, stuck, network)},
}

step = KINDS[sys.argv[1]]()
print("started", flush=True)
deadline = time.monotonic() + 300
while time.monotonic() < deadline:
    step()
