"""`faults.py NAME` hangs in that way in its first attempt, and succeeds in any other."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta

from loops import RANK, Trainer, mark, plain_steps


def sleeping_rank():
    trainer = Trainer()
    while RANK == 1:
        time.sleep(1)
    trainer.steps()


def skipped_collective():
    trainer = Trainer()
    metrics = trainer.dist.new_group()
    if RANK != 1:
        trainer.dist.all_reduce(trainer.torch.ones(1), group=metrics)
    trainer.steps()


def spinning_ranks():
    trainer = Trainer()
    metrics = trainer.dist.new_group()
    if RANK != 1:
        work = trainer.dist.all_reduce(trainer.torch.ones(1), group=metrics, async_op=True)
        while not work.is_completed():
            pass
    trainer.steps()


def held_gil():
    plain_steps()
    if RANK == 1:
        ctypes.PyDLL(None).pause()
    threading.Event().wait()


def stopped_process():
    trainer = Trainer()
    if RANK == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
    trainer.steps()


def stuck_loader():
    class Dataset:
        def __len__(self):
            return 10

        def __getitem__(self, index):
            return index if index < 5 else time.sleep(3600)

    trainer = Trainer()
    for _ in trainer.loader(Dataset(), num_workers=1):
        trainer.steps()


def endless_read():
    plain_steps()
    os.read(os.pipe()[0], 1)


def partition():
    trainer = Trainer()
    while True:
        trainer.steps()
        time.sleep(0.2)


def deadlock():
    plain_steps()
    one, other, both_hold_one = threading.Lock(), threading.Lock(), threading.Barrier(2)

    def take(first, second):
        with first:
            both_hold_one.wait()
            second.acquire()

    threading.Thread(target=take, args=(other, one)).start()
    take(one, other)


def own_timeout():
    """Rank 1 could go on, so it is left alone until Gloo gives up on it."""
    trainer = Trainer()
    impatient = trainer.dist.new_group(timeout=timedelta(seconds=30))
    if RANK == 1:
        subprocess.run(["sleep", "3600"], check=True)
    trainer.dist.all_reduce(trainer.torch.ones(1), group=impatient)


def busy_loop():
    plain_steps()
    while True:
        sum(range(1000))


def endless_rendezvous():
    if RANK == 1:
        time.sleep(3600)
    Trainer()


def unreported_hang():
    time.sleep(3600)


if __name__ == "__main__":
    if os.environ["TRAINWARDEN_ATTEMPT"] == "1":
        globals()[sys.argv[1]]()
        sys.exit("the fault did not hang")
    mark("recovered")
