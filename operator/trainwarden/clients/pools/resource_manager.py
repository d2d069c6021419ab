"""Azure Resource Manager's errors and long-running operations."""

from dataclasses import dataclass

from trainwarden.api.base import Model
from trainwarden.clients.pools.interface import MAX_HANDLE, ProviderError
from trainwarden.clients.pools.transport import Endpoint, Reply, ServerError
from trainwarden.model.pool_replies import PoolCause

FAILED_STATES = ("Failed", "Canceled")
SHORTAGES = (PoolCause.STOCK_OUT, PoolCause.QUOTA)

_UNTRACKED = "accepted"  # the handle when there is no operation to follow; else it is the operation's link
# Found in the code or the message, since OperationNotAllowed stands for both "busy" and "no quota".
_CAUSES = (
    ("quota", PoolCause.QUOTA),
    ("allocationfailed", PoolCause.STOCK_OUT),
    ("overconstrained", PoolCause.STOCK_OUT),
    ("skunotavailable", PoolCause.STOCK_OUT),
    ("authorizationfailed", PoolCause.PERMISSION),
    ("scopelocked", PoolCause.PERMISSION),
)


class Error(Model):
    code: str | None = None
    message: str | None = None
    details: "tuple[Error, ...] | None" = None

    @property
    def complaint(self) -> ServerError:
        parts = [": ".join(filter(None, (self.code, self.message)))]
        text = " ".join(parts + [detail.complaint.text for detail in self.details or ()])
        return ServerError(text, next((cause for word, cause in _CAUSES if word in text.lower()), None))


class _ErrorReply(Error):
    """Resource Manager wraps its errors in `error`; AKS leaves its own bare."""

    error: Error | None = None


class _Status(Model):
    status: str
    error: Error | None = None


@dataclass(frozen=True, slots=True)
class ArmOperation:
    running: bool = False
    failure: ServerError | None = None
    seconds: float = 15


def azure_complaint(reply: Reply) -> ServerError:
    parsed = reply.parsed(_ErrorReply)
    return (parsed.error or parsed).complaint if parsed else ServerError("")


def operation_handle(server: Endpoint, reply: Reply) -> str:
    link = reply.headers.get("Azure-AsyncOperation") or reply.headers.get("Location")
    if not link or (url := server.resolve(link)) is None:
        return _UNTRACKED
    # The other parameters are a signature: long, and not for a status that others read.
    handle = url.with_query({"api-version": url.query.get("api-version", "")}).raw_path_qs
    return handle if len(handle) <= MAX_HANDLE else _UNTRACKED


async def follow(server: Endpoint, handle: str) -> ArmOperation | None:
    """None if there is no operation that we may read. The resource's own state must then do."""
    if not handle.startswith("/"):
        return None
    reply = await server.ask(handle)
    if reply.status in (401, 408, 429) or reply.status >= 500:
        raise ProviderError(server.explain(reply))
    if not reply.ok:
        return None
    if (parsed := reply.parsed(_Status)) is None:  # a Location link tells by its HTTP status alone
        return ArmOperation(running=reply.status == 202, seconds=reply.wait(15))
    if parsed.status in FAILED_STATES:
        return ArmOperation(failure=parsed.error.complaint if parsed.error else ServerError(parsed.status))
    return ArmOperation(running=parsed.status != "Succeeded", seconds=reply.wait(15))
