"""Why there is no trace."""


class CannotTrace(Exception):
    """Its message goes to whoever asked, so it must hold nothing of the node's or of another tenant's."""

    PREFIX = "error: "  # of the line that a recorder prints for it
