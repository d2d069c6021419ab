"""Watches, cache and queues; for each kind: observe, decide, apply, report."""
