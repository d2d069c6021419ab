"""What a person asks of a pod. It has an annotation of its own, since the operator rewrites its command."""

from dataclasses import dataclass

ANNOTATION = "trainwarden.dev/request"
MAX_PROFILE_SECONDS = 300

_FIRST_NUMBER = 100_000_000  # the operator's own dumps count up from 1


@dataclass(frozen=True, slots=True)
class PodRequest:
    """The launcher acts whenever a number changes to other than 0, and answers in the pod log under it."""

    stacks: int = 0
    profile: int = 0
    seconds: int = 0  # for which to profile

    def encode(self) -> str:
        return f"stacks={self.stacks} profile={self.profile} seconds={self.seconds}"


def number_at(now: float) -> int:
    """A number for a request, which differs from those of the days before."""
    return _FIRST_NUMBER + int(now * 1000) % (9 * _FIRST_NUMBER)


def is_answered(log: str, kind: str, number: int) -> bool:
    """Whether the log holds the last line of that `dump` or `profile`."""
    return f"] {kind} {number}: end" in log
