"""Read this worker's share of the files in a folder, as one epoch would, and say how fast that went."""

import json
import os
import sys
import time
from pathlib import Path


def report(**progress):
    if path := os.environ.get("TRAINWARDEN_PROGRESS"):
        with open(path, "a") as file:
            print(json.dumps(progress), file=file)


def main(folder):
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    if not files:
        sys.exit(f"{folder} holds no file that this user can list")
    worker = int(os.environ.get("TRAINWARDEN_WORKER", 0))
    share = files[worker :: int(os.environ.get("TRAINWARDEN_WORKERS", 1))]

    start, size = time.monotonic(), 0
    for number, path in enumerate(share, start=1):
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                size += len(block)
        report(step=number, total=len(share))
    rate = size / 1e6 / (time.monotonic() - start)
    print(f"worker {worker} read {len(share)} of {len(files)} files, {size / 1e6:.1f} MB, at {rate:.0f} MB/s")


if __name__ == "__main__":
    main(sys.argv[1])
