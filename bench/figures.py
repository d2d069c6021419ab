"""A process's CPU time and memory, and whether a figure meets its target."""

from pathlib import Path


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def megabytes(pid: int, field: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6


def peak_megabytes(pid: int) -> float:
    return megabytes(pid, "VmHWM")


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
