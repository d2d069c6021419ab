"""Azure Resource Manager's errors and long-running operations."""

from dataclasses import dataclass

from trainwarden.api.base import Model
from trainwarden.api.pool_replies import Cause
from trainwarden.clients.pools.interface import MAX_HANDLE, Setback
from trainwarden.clients.pools.transport import Complaint, Reply, Server

FAILED_STATES = ("Failed", "Canceled")
SHORTAGES = (Cause.STOCK_OUT, Cause.QUOTA)

_UNTRACKED = "accepted"  # the handle when there is no operation to follow; else it is the operation's link
# Found in the code or the message, since OperationNotAllowed stands for both "busy" and "no quota".
_CAUSES = (
    ("quota", Cause.QUOTA),
    ("allocationfailed", Cause.STOCK_OUT),
    ("overconstrained", Cause.STOCK_OUT),
    ("skunotavailable", Cause.STOCK_OUT),
    ("authorizationfailed", Cause.PERMISSION),
    ("scopelocked", Cause.PERMISSION),
)


class Error(Model):
    code: str | None = None
    message: str | None = None
    details: "tuple[Error, ...] | None" = None

    @property
    def complaint(self) -> Complaint:
        parts = [": ".join(filter(None, (self.code, self.message)))]
        text = " ".join(parts + [detail.complaint.text for detail in self.details or ()])
        return Complaint(text, next((cause for word, cause in _CAUSES if word in text.lower()), None))


class _ErrorReply(Error):
    """Resource Manager wraps its errors in `error`; AKS leaves its own bare."""

    error: Error | None = None


class _Status(Model):
    status: str
    error: Error | None = None


@dataclass(frozen=True, slots=True)
class Operation:
    running: bool = False
    failure: Complaint | None = None
    seconds: float = 15


def azure_complaint(reply: Reply) -> Complaint:
    parsed = reply.parsed(_ErrorReply)
    return (parsed.error or parsed).complaint if parsed else Complaint("")


def operation_handle(server: Server, reply: Reply) -> str:
    link = reply.headers.get("Azure-AsyncOperation") or reply.headers.get("Location")
    if not link or (url := server.resolve(link)) is None:
        return _UNTRACKED
    # The other parameters are a signature: long, and not for a status that others read.
    handle = url.with_query({"api-version": url.query.get("api-version", "")}).raw_path_qs
    return handle if len(handle) <= MAX_HANDLE else _UNTRACKED


async def follow(server: Server, handle: str) -> Operation | None:
    """None if there is no operation that we may read. The resource's own state must then do."""
    if not handle.startswith("/"):
        return None
    reply = await server.ask(handle)
    if reply.status in (401, 408, 429) or reply.status >= 500:
        raise Setback(server.explain(reply))
    if not reply.ok:
        return None
    if (parsed := reply.parsed(_Status)) is None:  # a Location link tells by its HTTP status alone
        return Operation(running=reply.status == 202, seconds=reply.wait(15))
    if parsed.status in FAILED_STATES:
        return Operation(failure=parsed.error.complaint if parsed.error else Complaint(parsed.status))
    return Operation(running=parsed.status != "Succeeded", seconds=reply.wait(15))
