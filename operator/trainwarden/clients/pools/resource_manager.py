"""Azure Resource Manager's errors and long-running operations."""

from dataclasses import dataclass

from trainwarden.api.base import Model
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.clients.http import HttpResponse
from trainwarden.clients.pools.interface import MAX_HANDLE, ProviderError
from trainwarden.clients.pools.transport import Endpoint, ServerError, retry_after, try_parse
from trainwarden.model.pool_replies import InProgress, Outcome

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


class ArmError(Model):
    code: str | None = None
    message: str | None = None
    details: "tuple[ArmError, ...] | None" = None

    @property
    def server_error(self) -> ServerError:
        parts = [": ".join(filter(None, (self.code, self.message)))]
        text = " ".join(parts + [detail.server_error.text for detail in self.details or ()])
        return ServerError(text, next((cause for word, cause in _CAUSES if word in text.lower()), None))


class _ErrorBody(ArmError):
    """Resource Manager wraps its errors in `error`; AKS does not."""

    error: ArmError | None = None


class _Status(Model):
    status: str
    error: ArmError | None = None


@dataclass(frozen=True, slots=True)
class ArmOperation:
    running: bool = False
    failure: ServerError | None = None
    seconds: float = 15


def parse_azure_error(response: HttpResponse) -> ServerError:
    parsed = try_parse(_ErrorBody, response)
    return (parsed.error or parsed).server_error if parsed else ServerError("")


def started_operation(server: Endpoint, response: HttpResponse, message: str) -> Outcome:
    """The outcome of a write that starts a long-running operation."""
    if not response.ok:
        return server.problem_from(response)
    return InProgress(_operation_handle(server, response), message, retry_after(response))


def _operation_handle(server: Endpoint, response: HttpResponse) -> str:
    link = response.headers.get("Azure-AsyncOperation") or response.headers.get("Location")
    if not link or (url := server.resolve(link)) is None:
        return _UNTRACKED
    # The other parameters are a signature: long, and not for a status that others read.
    handle = url.with_query({"api-version": url.query.get("api-version", "")}).raw_path_qs
    return handle if len(handle) <= MAX_HANDLE else _UNTRACKED


async def get_if_allowed(server: Endpoint, link: str) -> HttpResponse | None:
    """None for an error that a retry would not cure, such as 403 or 404."""
    response = await server.fetch(link)
    if response.status in (401, 408, 429) or response.status >= 500:
        raise ProviderError(server.problem_from(response))
    return response if response.ok else None


async def poll_operation(server: Endpoint, handle: str) -> ArmOperation | None:
    """None if there is no operation that we may read. The caller then goes by the resource's own state."""
    if not handle.startswith("/") or (response := await get_if_allowed(server, handle)) is None:
        return None
    if (parsed := try_parse(_Status, response)) is None:  # a Location link tells by its HTTP status alone
        return ArmOperation(running=response.status == 202, seconds=retry_after(response))
    if parsed.status in FAILED_STATES:
        return ArmOperation(failure=parsed.error.server_error if parsed.error else ServerError(parsed.status))
    return ArmOperation(running=parsed.status != "Succeeded", seconds=retry_after(response))
