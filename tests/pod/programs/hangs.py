"""Ways to hang, for job.py. Each docstring is the verdict, and a pattern for the explanation."""

import asyncio
import ctypes
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist


def _stuck():
    threading.Event().wait()


class _Dataset:
    def __init__(self, fault):
        self.fault = fault

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return index if index < 5 else self.fault()


def endless_sleep(job):
    """Frozen: sleeping at .*hangs.py"""
    time.sleep(10**6)


def sleeping_loop(job):
    """Frozen: in a loop that does nothing but wait at .*hangs.py"""
    while True:
        time.sleep(0.5)


def flag_never_set(job):
    """Frozen: in a loop that does nothing but wait"""
    is_ready = False
    while not is_ready:
        print("still waiting", file=sys.stderr)
        time.sleep(2)


def own_lock(job):
    """Frozen: waiting for a lock or an event at .*hangs.py"""
    lock = threading.Lock()
    lock.acquire()
    lock.acquire()


def locks_in_two_orders(job):
    """Frozen: waiting for a lock or an event at .* in take"""
    one, other, both_hold_one = threading.Lock(), threading.Lock(), threading.Barrier(2)

    def take(first, second):
        with first:
            both_hold_one.wait()
            with second:
                pass

    threading.Thread(target=take, args=(other, one)).start()
    take(one, other)


def event_never_set(job):
    """Frozen: waiting for a lock or an event"""
    _stuck()


def dead_producer(job):
    """Frozen: waiting for a queue"""
    batches = queue.Queue()
    threading.Thread(target=batches.put, args=(1,)).start()
    batches.get()
    batches.get()


def full_queue(job):
    """Frozen: waiting for a queue"""
    batches = queue.Queue(1)
    batches.put(1)
    batches.put(2)


def renewed_timeout(job):
    """Frozen: waiting for a queue"""
    results = queue.Queue()
    while True:
        try:
            results.get(timeout=2)
        except queue.Empty:
            print("no answer from the sampler", file=sys.stderr)


def joined_thread(job):
    """Frozen: waiting for a thread"""
    thread = threading.Thread(target=_stuck)
    thread.start()
    thread.join()


def stuck_task(job):
    """Frozen: waiting for a future"""
    ThreadPoolExecutor().submit(_stuck).result()


def own_pipe(job):
    """Frozen: waiting for a pipe of its own"""
    os.read(os.pipe()[0], 1)


def dead_child(job):
    """Frozen: waiting for a pipe of its own"""
    context = multiprocessing.get_context("fork")
    results, child = context.Queue(), context.Process(target=os._exit, args=(1,))
    child.start()
    results.get()


def forgotten_future(job):
    """Frozen: in an idle event loop"""

    async def wait():
        await asyncio.get_running_loop().create_future()

    asyncio.run(wait())


def signal_never_sent(job):
    """Frozen: sleeping"""
    signal.pause()


def stopped(job):
    """Frozen: stopped by a signal"""
    os.kill(os.getpid(), signal.SIGSTOP)


def held_gil(job):
    """Frozen: holding the GIL"""
    ctypes.PyDLL(None).pause()


def mutex_under_gil(job):
    """Frozen: holding the GIL"""
    mutex = ctypes.create_string_buffer(64)
    ctypes.PyDLL(None).pthread_mutex_lock(mutex)
    ctypes.PyDLL(None).pthread_mutex_lock(mutex)


def stuck_loader(job):
    """Frozen: waiting for data at .*, and its DataLoader worker is waiting for a lock .* in _stuck"""
    list(torch.utils.data.DataLoader(_Dataset(_stuck), num_workers=2, multiprocessing_context="fork"))


def stopped_loader(job):
    """Frozen: waiting for data at .*, and its DataLoader worker is stopped"""
    dataset = _Dataset(lambda: os.kill(os.getpid(), signal.SIGSTOP))
    list(torch.utils.data.DataLoader(dataset, num_workers=1, multiprocessing_context="fork"))


def beside_a_logger(job):
    """Frozen: waiting for a lock or an event"""

    def log():
        while True:
            with open("checkpoints/gpu.csv", "a") as file:
                print(time.time(), file=file)
            time.sleep(0.5)

    threading.Thread(target=log, daemon=True).start()
    yield
    _stuck()


def receive_with_no_sender(job):
    """Frozen: waiting for other ranks.* in receive_with_no_sender|recv"""
    tensor = job.tensor()
    dist.recv(tensor, 0, job.other_group)
    tensor.item()


def other_group(job):
    """Deadlocked: in all_reduce #2 of process group"""
    job.meet(job.other_group)


def polled_collective(job):
    """Deadlocked: in all_reduce #2 of process group"""
    work = dist.all_reduce(job.tensor(), group=job.other_group, async_op=True)
    while not work.is_completed():
        time.sleep(0.001)


def other_operation(job):
    """Deadlocked: in broadcast #"""
    if job.is_chosen:
        tensor = job.tensor()
        job.finish(dist.broadcast(tensor, 0, async_op=True), tensor)


def early_exit(job):
    """Deadlocked: gone"""
    if os.fork() == 0:  # keeps the sockets open, since NCCL would not notice them close
        os.setsid()
        time.sleep(10**6)
    os._exit(0)
