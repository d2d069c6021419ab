"""Every call that leaves the operator."""
