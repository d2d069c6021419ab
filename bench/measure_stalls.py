"""Counts hangs caught and harmless pauses restarted, with simulated NCCL traffic and busy-waiting."""

import argparse
import tempfile
from pathlib import Path

from bench.figures import verdict
from dev.local.pod import build_payload
from dev.stall_lab.trials import HANGS, PAUSES, Lab, report
from dev.toolchain import tools


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 32])
    python = tools.environment("pytorch") / "bin/python"
    with tempfile.TemporaryDirectory() as scratch:
        payload = build_payload(Path(scratch) / "payload")
        for ranks in parser.parse_args().ranks:
            print(f"{ranks} ranks; a plain Job catches no hang and restarts no pause")
            lab = Lab(payload, Path(scratch) / str(ranks), python, ranks=ranks)
            is_met = report(lab.run([*HANGS, *PAUSES], at_once=max(2, 24 // ranks)))
            print(f"  (target: all and none) {verdict(is_met)}")


if __name__ == "__main__":
    main()
