"""A Kubernetes operator that keeps GPUs doing useful work."""
