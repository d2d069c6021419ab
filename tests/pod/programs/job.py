"""`job.py MODULE NAME` trains, has the last rank call that function while the rest wait, and trains on.

LAB_BACKEND is `nccl`, `gloo`, or `imitated`: Gloo dressed as NCCL, with its chatter, spinning and recorder.
"""

import ctypes
import importlib
import inspect
import os
import socket
import sys
import threading
import time

import torch
import torch.distributed as dist
import tqdm

BACKEND, RANKS = os.environ["LAB_BACKEND"], int(os.environ["LAB_RANKS"])
NATIVE = ctypes.CDLL(os.environ["LAB_LIBRARY"])
LISTENER = socket.create_server(("127.0.0.1", 0), backlog=128)


def in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def every_second(act):
    while True:
        act()
        time.sleep(1)


def drain(end):
    while end.recv(100):
        pass


def imitate_nccl(port):
    store = dist.TCPStore("127.0.0.1", port)
    in_background(every_second, lambda: store.check(["exception_dump"]))
    listener = socket.create_server(("127.0.0.1", 0))
    for end in (socket.create_connection(listener.getsockname()), listener.accept()[0]):
        in_background(drain, end)
        in_background(every_second, lambda end=end: end.send(bytes(60)))
    c10d = torch._C._distributed_c10d
    dump = c10d._dump_fr_trace_json
    c10d._dump_nccl_trace_json = lambda *options: dump(*options).replace(b"gloo:", b"nccl:")
    c10d._dump_fr_trace_json = lambda *_: b"{}"


def one_way_connection():
    """NCCL's socket transport has one for each direction, so the sender never hears a reply."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sender = socket.create_connection(listener.getsockname())
        in_background(drain, listener.accept()[0])
    sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sender


class Job:
    def __init__(self, rank):
        self.rank, self.is_chosen, self.device = rank, rank == RANKS - 1, "cpu"
        self.seconds, port = int(os.environ["LAB_SECONDS"]), LISTENER.getsockname()[1]
        self.native = NATIVE
        if BACKEND == "nccl":
            self.device = f"cuda:{rank % torch.cuda.device_count()}"
            torch.cuda.set_device(self.device)
            if torch.cuda.device_count() < RANKS:  # NCCL refuses two ranks of one host on one GPU
                os.environ["NCCL_HOSTID"] = f"host-{rank}"
        backend = "nccl" if BACKEND == "nccl" else "gloo"
        served = {"is_master": True, "master_listen_fd": os.dup(LISTENER.fileno())} if rank == 0 else {}
        self.store = dist.TCPStore("127.0.0.1", port, wait_for_workers=False, **served)
        dist.init_process_group(backend, store=self.store, rank=rank, world_size=RANKS)
        self.other_group = dist.new_group()
        self.meet(self.other_group)
        if BACKEND == "imitated":
            imitate_nccl(port)
        self.one_way = one_way_connection() if BACKEND == "imitated" else None
        self.bar = tqdm.tqdm(file=sys.stderr, delay=1e9)  # for its monitor thread
        self.model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1).to(self.device))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)

    def train(self, steps, step_seconds=0.01):
        for _ in range(steps):
            self.model(torch.randn(4, 8, device=self.device)).square().mean().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            time.sleep(step_seconds)
            if self.one_way:
                self.one_way.send(
                    bytes(36)
                )  # a GPU gets to the step's collective after the step has returned

    def tensor(self):
        return torch.ones(1, device=self.device)

    def meet(self, group=None):
        tensor = self.tensor()
        self.finish(dist.all_reduce(tensor, group=group, async_op=True), tensor)

    def finish(self, work, tensor):
        if BACKEND == "imitated":
            is_done = self.is_done = ctypes.c_int(0)
            work.get_future().add_done_callback(lambda _: setattr(is_done, "value", 1))
            NATIVE.spin_in_thread(ctypes.byref(is_done))
            NATIVE.spin(ctypes.byref(is_done))
        work.wait()
        tensor.item()


def run(rank, scenario):
    os.environ["RANK"] = str(rank)
    job = Job(rank)
    # A generator sets something up before the training, and goes on after it.
    staged = scenario(job) if inspect.isgeneratorfunction(scenario) and job.is_chosen else None
    if staged:
        next(staged)
    job.train(25)
    if job.is_chosen:
        print(f"began at {time.monotonic()}")
    if staged:
        next(staged, None)
    elif job.is_chosen or getattr(scenario, "is_for_all", False):
        scenario(job)
    job.meet()
    job.train(2)
    job.meet()
    if BACKEND == "nccl":  # or a rank can exit with its last data unsent, and the others hang
        dist.destroy_process_group()


def main():
    scenario = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])
    torch.optim.SGD([torch.ones(1)])  # imports much, which is better done once
    for rank in range(RANKS):
        if os.fork() == 0:
            run(rank, scenario)
            os._exit(0)
    for _ in range(RANKS):
        if os.wait()[1]:
            sys.exit("a rank failed")


if __name__ == "__main__":
    main()
