"""Seeded faults against two replicas of the operator, real pods and a pool. `make chaos` runs it."""
