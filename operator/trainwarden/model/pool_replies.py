"""What pool providers answer: plain data, so that decisions can read it."""

from dataclasses import dataclass

from trainwarden.api.monitor_reasons import PoolCause

# The handle of a write that may or may not have arrived: the next call may be the one that acts.
UNANSWERED = "unanswered"


@dataclass(frozen=True, slots=True)
class Inventory:
    size: int  # machines that exist or are requested; AKS counts one that is being deleted until it is gone
    starting: int = 0  # those of them that have no Node yet
    owner: str = ""  # the autoscaler that owns the pool, in words; then we add and remove nothing
    non_members: frozenset[str] = frozenset()  # nodes that are not this pool's: never drain them
    min_size: int = 0  # the platform's own floor
    failed_growth: bool = False  # a scale-up has failed, and the platform would keep retrying it


@dataclass(frozen=True, slots=True)
class Done:
    """The request has had its effect. From a webhook it means only that the request was accepted."""


@dataclass(frozen=True, slots=True)
class InProgress:
    """Store `handle`, and repeat the call with it after `seconds`."""

    handle: str
    message: str
    seconds: float = 10


@dataclass(frozen=True, slots=True)
class RetryAfter:
    """Repeat the very same call after `seconds`. The request may have taken effect all the same."""

    cause: PoolCause
    message: str
    seconds: float = 15


@dataclass(frozen=True, slots=True)
class Refused:
    """The request is over and has failed. Another needs a new ID, and should wait."""

    cause: PoolCause
    message: str  # the cause and the fix


Outcome = Done | InProgress | RetryAfter | Refused
