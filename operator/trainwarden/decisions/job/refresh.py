"""How often a running job is looked at when no deadline nears and no pod has news."""

REFRESH_SECONDS = 30
_LARGE_FLEET = 2000


def refresh_seconds(running_workers: int) -> int:
    """Asking collectors is most of what a large, quiet fleet costs. Its statuses change once a minute."""
    return REFRESH_SECONDS if running_workers <= _LARGE_FLEET else 2 * REFRESH_SECONDS
