"""The operator's metrics about itself."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)

LEADER = Gauge("trainwarden_leader", "1 on the replica that acts.")
QUEUE_DEPTH = Gauge("trainwarden_queue_depth", "Objects that wait to be reconciled.", ["kind"])
QUEUE_WAIT = Histogram(
    "trainwarden_queue_wait_seconds", "How long objects waited to be reconciled.", ["kind"], buckets=_SECONDS
)
RECONCILE_TIME = Histogram(
    "trainwarden_reconcile_seconds", "How long reconciliations took.", ["kind"], buckets=_SECONDS
)
RECONCILE_ERRORS = Counter("trainwarden_reconcile_errors", "Reconciliations that failed.", ["kind"])
WATCH_ERRORS = Counter("trainwarden_watch_errors", "Lists and watches that failed.", ["resource"])
API_REQUESTS = Counter(
    "trainwarden_api_requests",
    "Requests to the API server, but for watches, their lists and the Lease. Code 0 is no reply.",
    ["method", "code"],
)
