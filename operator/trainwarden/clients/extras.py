"""The message for an optional dependency that is not installed."""


def missing_extra(feature: str, extra: str) -> str:
    return (
        f"{feature} needs the `{extra}` extra of trainwarden, which is not installed. "
        f"Run `pip install '.[{extra}]'` in a checkout, or use the operator's image."
    )
