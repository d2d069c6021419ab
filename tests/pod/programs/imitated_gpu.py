"""A training loop on a stand-in for a GPU, with a flight recorder that behaves as NCCL's source says.

The host queues work and runs ahead. One thread plays the compute stream, by sleeping, and another the stream
of collectives, whose bytes really travel, by Gloo. A watchdog notes their progress every 100 ms.
"""

import argparse
import itertools
import json
import pickle
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist

FORWARD_SECONDS, BACKWARD_SECONDS, BUCKETS, BUCKET_FLOATS = 0.1, 0.2, 4, 25_000
LAUNCH_SHARE = 0.3  # of a kernel's time, that the host takes to launch it


class Recorder:
    def __init__(self, is_timed):
        self.enqueued = self.started = self.completed = 0
        self.noted = {"last_started_collective": "-1", "last_completed_collective": "-1"}
        self.entries = deque(maxlen=2000)
        threading.Thread(target=self.watch, args=(is_timed,), daemon=True).start()

    def watch(self, is_timed):
        while True:
            time.sleep(0.1)
            started = self.started if is_timed else -1
            self.noted = {
                "last_started_collective": str(started),
                "last_completed_collective": str(self.completed),
            }

    def enqueue(self, tensor):
        self.enqueued += 1
        sides = {f"{side}_sizes": [list(tensor.shape)] for side in ("input", "output")}
        sides |= {f"{side}_dtypes": ["Float"] for side in ("input", "output")}
        self.entries.append(
            {"pg_id": 0, "collective_seq_id": self.enqueued, "time_created_ns": time.time_ns(), **sides}
        )

    def run(self, tensor, ready):
        ready.result()
        self.started += 1
        dist.all_reduce(tensor)
        self.completed += 1

    def install(self):
        c10d = torch._C._distributed_c10d
        c10d._dump_nccl_trace_json = lambda *_: json.dumps(
            {"pg_status": {"0": {"last_enqueued_collective": str(self.enqueued), **self.noted}}}
        )
        c10d._dump_nccl_trace = lambda *_: pickle.dumps({"entries": list(self.entries)})
        torch.cuda.is_initialized, torch.cuda.is_current_stream_capturing = lambda: True, lambda: False
        torch.cuda.device_count, torch.cuda.set_device = lambda: 1, lambda _: None
        torch._C._cuda_hasPrimaryContext = lambda _: True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slow-host", type=float, default=0, help="seconds that the last rank's host adds")
    parser.add_argument("--slow-gpu", type=float, default=0, help="seconds that its GPU adds")
    parser.add_argument("--turns", action="store_true", help="another rank is the slow one in each step")
    parser.add_argument("--from-step", type=int, default=0)
    parser.add_argument("--timing", action="store_true", help="as with TORCH_NCCL_ENABLE_TIMING=1")
    parser.add_argument("--only-first-waits", action="store_true", help="the other hosts stay a step ahead")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    rank, size, recorder = dist.get_rank(), dist.get_world_size(), Recorder(args.timing)
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)
    recorder.install()
    compute, communicate = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def launch(seconds, slower_by=0):
        kernels = compute.submit(time.sleep, seconds + slower_by)
        time.sleep(seconds * LAUNCH_SHARE)
        return kernels

    bucket, unfinished = torch.zeros(BUCKET_FLOATS), deque()
    for step in itertools.count():
        is_slow = step >= args.from_step and rank == (step % size if args.turns else size - 1)
        time.sleep(args.slow_host * is_slow)
        launch(FORWARD_SECONDS, args.slow_gpu * is_slow)
        for _ in range(BUCKETS):
            gradients = launch(BACKWARD_SECONDS / BUCKETS)
            recorder.enqueue(bucket)
            reduced = communicate.submit(recorder.run, bucket, gradients)
        unfinished.append(compute.submit(reduced.result))
        optimizer.step()
        if len(unfinished) > (args.only_first_waits and rank > 0):
            unfinished.popleft().result()  # as in `loss.item()`


if __name__ == "__main__":
    main()
