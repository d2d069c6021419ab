"""Faults and harmless pauses, run as jobs on a cluster."""
