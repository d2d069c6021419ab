"""`pauses.py NAME SECONDS` goes that long without a step, harmlessly, and then succeeds."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from loops import RANK, Trainer, mark, plain_steps, report

SECONDS = float(sys.argv[2])


def for_the_pause():
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        yield


def first_download():
    import tqdm

    with tqdm.tqdm(unit="B") as bar:
        for _ in range(30):
            bar.update(1024)
    time.sleep(SECONDS)  # and then a compile, in silence
    plain_steps()


def recompile():
    trainer = Trainer()
    compiled = []

    def backend(graph, inputs):
        if compiled:
            subprocess.run(["sleep", str(SECONDS)], check=True)  # as if waiting for a compile server
        compiled.append(graph)
        return graph

    trainer.model = trainer.torch.compile(trainer.model, backend=backend, dynamic=False)
    trainer.steps()
    trainer.model(trainer.torch.randn(5, 8))
    assert len(compiled) == 2
    trainer.finish()


def evaluation_with_loader():
    trainer = Trainer()
    for _ in trainer.loader(range(int(SECONDS))):
        time.sleep(1)
    trainer.finish()


def evaluation_without_loader():
    trainer = Trainer()
    batch = trainer.torch.randn(4, 8)
    for _ in for_the_pause():
        trainer.model(batch)
        time.sleep(0.5)  # as if a GPU did the work
    trainer.finish()


def rank_zero_computes():
    trainer = Trainer()
    if RANK == 0:
        matrix = trainer.torch.randn(300, 300)
        for _ in for_the_pause():
            matrix @ matrix
    trainer.dist.barrier()
    trainer.finish()


def rank_zero_saves():
    class SlowFile:
        def __init__(self, file):
            self.file, self.flush = file, file.flush

        def write(self, content):
            time.sleep(1 if len(content) >= 4096 else 0)
            return self.file.write(content)

    trainer = Trainer()
    if RANK == 0:
        with open(f"{os.environ['TRAINWARDEN_CHECKPOINT_DIR']}/model.pt", "wb", buffering=0) as file:
            trainer.torch.save([trainer.torch.zeros(1024) for _ in range(int(SECONDS))], SlowFile(file))
    trainer.dist.barrier()
    trainer.finish()


def final_transfer():
    """An upload, under a name that does not give it away, with the main thread doing nothing but wait."""
    plain_steps()
    server = socket.create_server(("127.0.0.1", 0))
    sender, (receiver, _) = socket.create_connection(server.getsockname()), server.accept()

    def send():
        for _ in for_the_pause():
            sender.sendall(bytes(10_000))
            receiver.recv(100_000)
            time.sleep(0.25)

    thread = threading.Thread(target=send)
    thread.start()
    thread.join()


def slow_steps():
    """Each looks frozen, and the last two take longer than frozenTimeout."""
    plain_steps()
    for share in (0.25, 0.45, 0.5):
        time.sleep(share * SECONDS)
        plain_steps(1)


def gradient_accumulation():
    trainer = Trainer()
    for _ in for_the_pause():
        trainer.backward()
        time.sleep(0.5)
    trainer.finish()


def declared_pause():
    plain_steps()
    report(pause="10m")
    time.sleep(SECONDS)
    plain_steps(1)


def dead_collector():
    """The pod shares its process namespace, so this can stop the collector, and then look frozen."""
    plain_steps()
    time.sleep(2)
    commands = {int(path.parent.name): path.read_bytes() for path in Path("/proc").glob("[0-9]*/cmdline")}
    [collector] = [pid for pid, command in commands.items() if b"trainwarden.collector" in command]
    os.kill(collector, signal.SIGSTOP)
    time.sleep(SECONDS)
    # On a busy node the operator hears late that the job runs at all.
    noticed, deadline = Path(__file__).with_name("dead-collector.CollectorUnreachable"), time.monotonic() + 60
    while not noticed.exists() and time.monotonic() < deadline:
        time.sleep(0.5)
    plain_steps(1)
    os.kill(collector, signal.SIGCONT)


def wrong_clock():
    """A test cannot set a node's clock, so it moves the times on the progress file, a day each way."""
    plain_steps()
    for number, _ in enumerate(for_the_pause()):
        plain_steps(1)
        os.utime(os.environ["TRAINWARDEN_PROGRESS"], (time.time() + (86400 if number < 4 else -86400),) * 2)
        time.sleep(1)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    mark("finished")
