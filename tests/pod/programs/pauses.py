"""Ways to go `job.seconds` without a step, harmlessly, for job.py."""

import asyncio
import ctypes
import fcntl
import multiprocessing
import os
import queue
import select
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

_FORK = multiprocessing.get_context("fork")
_SERVICE = ("127.0.0.1", int(os.environ["LAB_SERVICE"]))


def _ask(**options):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open("http://{}:{}/".format(*_SERVICE), **options).read()


def _appear_later(job, name):
    subprocess.run(f"(sleep {job.seconds}; echo done > {name}) &", shell=True, check=True)


class _Dataset:
    def __init__(self, wait):
        self.wait = wait

    def __len__(self):
        return 3

    def __getitem__(self, index):
        if index == 1:
            self.wait()
        return index


def sleep(job):
    time.sleep(job.seconds)


def event_timeout(job):
    threading.Event().wait(job.seconds)


def queue_timeout_ends_a_loop(job):
    results = queue.Queue()
    while True:
        try:
            results.get(timeout=job.seconds)
        except queue.Empty:
            break


def select_timeout(job):
    select.select([os.pipe()[0]], [], [], job.seconds)


def alarm(job):
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.alarm(job.seconds)
    signal.pause()


def countdown(job):
    left = job.seconds
    while left:
        time.sleep(1)
        left -= 1


def counted_sleeps(job):
    for _ in range(job.seconds):
        time.sleep(1)


def until_a_time(job):
    end = time.time() + job.seconds
    while time.time() < end:
        time.sleep(0.2)


def until_a_file_appears(job):
    _appear_later(job, "ready")
    while not os.path.exists("ready"):
        time.sleep(1)


def slow_service(job):
    _ask()


def slow_service_with_timeout(job):
    _ask(timeout=10**6)


def named_pipe(job):
    os.mkfifo("pipe")
    _appear_later(job, "pipe")
    with open("pipe") as pipe:
        pipe.read()


def file_lock(job):
    holder = subprocess.Popen(
        ["flock", "lock", "sh", "-c", f"echo; sleep {job.seconds}"], stdout=subprocess.PIPE
    )
    holder.stdout.readline()
    with open("lock") as file:
        fcntl.flock(file, fcntl.LOCK_EX)


def child(job):
    subprocess.run(["sleep", str(job.seconds)], check=True)


def childs_output(job):
    subprocess.run(["sleep", str(job.seconds)], check=True, capture_output=True)


def process_queue(job):
    results = _FORK.Queue()
    _FORK.Process(target=lambda: (time.sleep(job.seconds), results.put(1))).start()
    results.get()


def process_pool(job):
    with ProcessPoolExecutor(1, _FORK) as pool:
        pool.submit(abs, 1).result()
        yield
        pool.submit(time.sleep, job.seconds).result()


def multiprocessing_pool(job):
    with _FORK.Pool(1) as pool:
        yield
        pool.map(time.sleep, [job.seconds])


def joined_thread(job):
    thread = threading.Thread(target=_ask)
    thread.start()
    thread.join()


def timer_thread(job):
    done = threading.Event()
    threading.Timer(job.seconds, done.set).start()
    done.wait()


def old_thread_pool(job):
    pool = ThreadPoolExecutor(1)
    pool.submit(abs, 1).result()
    yield
    pool.submit(counted_sleeps, job).result()


def old_producer_polls(job):
    batches = queue.Queue()

    def produce():
        while not os.path.exists("shard"):
            time.sleep(0.2)
        batches.put(1)

    threading.Thread(target=produce).start()
    yield
    _appear_later(job, "shard")
    batches.get()


def old_thread_holds_a_lock(job):
    lock, requests = threading.Lock(), queue.Queue()

    def serve():
        with lock:
            requests.get()
            _ask()

    threading.Thread(target=serve).start()
    yield
    requests.put(1)
    lock.acquire()


def thread_computes_under_a_lock(job):
    lock = threading.Lock()
    lock.acquire()
    threading.Thread(target=lambda: (job.native.compute(job.seconds), lock.release())).start()
    while lock.locked():
        time.sleep(0.1)


def event_loop_sleep(job):
    asyncio.run(asyncio.sleep(job.seconds))


async def _ask_in_loop():
    reader, writer = await asyncio.open_connection(*_SERVICE)
    writer.write(b"GET / HTTP/1.0\r\n\r\n")
    await reader.read()


def event_loop_request(job):
    asyncio.run(_ask_in_loop())


def event_loop_thread(job):
    asyncio.run(asyncio.to_thread(time.sleep, job.seconds))


def old_event_loop(job):
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield
    asyncio.run_coroutine_threadsafe(_ask_in_loop(), loop).result()


def native_client(job):
    future, connection = Future(), socket.create_connection(_SERVICE)
    time.sleep(0.1)
    connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
    callback = ctypes.CFUNCTYPE(None)(lambda: future.set_result(None))
    job.native.call_back_on_reply(connection.fileno(), callback)
    future.result()
    job.callback = callback  # its thread may still be returning


def loader_sleeps(job):
    dataset = _Dataset(lambda: time.sleep(job.seconds))
    list(torch.utils.data.DataLoader(dataset, num_workers=2, multiprocessing_context="fork"))


def loader_asks_a_service(job):
    list(torch.utils.data.DataLoader(_Dataset(_ask), num_workers=1, multiprocessing_context="fork"))


def slow_async_save(job):
    def sync_slowly(_):
        os.fsync = real
        time.sleep(job.seconds)

    real, os.fsync = os.fsync, sync_slowly
    on_cpu = dist.new_group([job.rank], backend="gloo", use_local_synchronization=True)
    state = {"weights": torch.ones(3)}
    dcp.async_save(state, checkpoint_id="saved", process_group=on_cpu, no_dist=True).result()


def one_native_call(job):
    job.native.compute(job.seconds)


def native_call_after_a_send(job):
    """Its send is open all the while, and the receiver is in a collective. NCCL allows no such order."""
    if job.device != "cpu":
        return one_native_call(job) if job.is_chosen else None
    if job.is_chosen:
        work = dist.isend(job.tensor(), 0, job.other_group)
        job.native.compute(job.seconds)
    job.meet()
    if job.rank == 0:
        dist.recv(job.tensor(), dist.get_world_size() - 1, job.other_group)
    if job.is_chosen:
        work.wait()
    return None


native_call_after_a_send.is_for_all = True


def slow_transfer(job):
    """As a native library would, from threads that nothing ties to the one that waits."""
    listener, lock, go = socket.create_server(("127.0.0.1", 0)), threading.Lock(), threading.Event()
    sender, (receiver, _) = socket.create_connection(listener.getsockname()), listener.accept()

    def send():
        with lock:
            go.wait()
            for _ in range(job.seconds * 4):
                sender.sendall(bytes(20_000))
                with suppress(BlockingIOError):
                    receiver.recv(10**6, socket.MSG_DONTWAIT)
                time.sleep(0.25)

    threading.Thread(target=send).start()
    yield
    go.set()
    lock.acquire()
