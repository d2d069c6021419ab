"""What a crashed worker's log says."""

import re

from trainwarden.api.base import printable
from trainwarden.protocol.stacks import is_trainwarden_line

_LINES = 10
_CHARACTERS = 900
_RANK_PREFIX = re.compile(r"\[(rank|default)\d+\]: ?")
_TRACEBACK = "Traceback (most recent call last):"
_AGENT = "torch/distributed/elastic/multiprocessing/api.py"
_NOT_THE_CAUSE = re.compile(r"ChildFailedError|CalledProcessError|by peer|DistNetworkError|ncclRemoteError")


def exception_in(log: str) -> str:
    """The last of the rank that failed first, as those of its peers and of torchrun only follow from it."""
    last: dict[str, str] = {}
    in_traceback = set()
    for line in _lines(log):
        prefix = _RANK_PREFIX.match(line)
        rank, text = (prefix[0].strip(), line[prefix.end() :]) if prefix else ("", line)
        if text.endswith(_TRACEBACK):
            in_traceback.add(rank)
        elif rank in in_traceback and re.match(r"[A-Za-z_][\w.]*(: |:?$)", text):
            in_traceback.discard(rank)
            last[rank] = last[rank] if rank in last and _NOT_THE_CAUSE.search(text) else text
    ranked = [text for rank, text in last.items() if rank] or list(last.values())
    return printable(min(ranked, key=lambda text: bool(_NOT_THE_CAUSE.search(text)), default=""), 300)


def last_lines(log: str) -> str:
    lines = _lines(log)
    # torchrun ends with a long report of its own, which says less than the rank's last lines.
    ranks = [number for number, line in enumerate(lines) if _RANK_PREFIX.match(line)]
    agent = [number for number, line in enumerate(lines) if _AGENT in line]
    end = ranks[-1] + 1 if ranks else agent[0] if agent else len(lines)
    return printable("\n".join([line for line in lines[:end] if line.strip()][-_LINES:])[-_CHARACTERS:])


def _lines(log: str) -> list[str]:
    return [
        line.rpartition("\r")[2]
        for line in log.replace("\r\n", "\n").split("\n")
        if not is_trainwarden_line(line)
    ]
