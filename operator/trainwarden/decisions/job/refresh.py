"""How often a running job is looked at when no deadline nears and no pod has news."""

REFRESH_SECONDS = 30
# No longer, so that its status is still brought up to date once a minute.
_LONGEST_REFRESH = 60
_COLLECTORS_A_SECOND = 60


def refresh_seconds(running_workers: int) -> int:
    """Asking collectors is most of what a large, quiet fleet costs."""
    return min(_LONGEST_REFRESH, max(REFRESH_SECONDS, running_workers // _COLLECTORS_A_SECOND))
