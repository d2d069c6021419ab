"""How often a running job is reconciled when no deadline is near and no pod notifies the operator."""

REFRESH_SECONDS = 30
_LARGE_FLEET = 2000


def refresh_seconds(running_workers: int) -> int:
    """Asking collectors is most of what a large, quiet fleet costs. Its statuses change once a minute."""
    return REFRESH_SECONDS if running_workers <= _LARGE_FLEET else 2 * REFRESH_SECONDS
