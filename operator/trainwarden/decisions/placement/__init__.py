"""Chooses nodes for pending jobs, and the order in which they get GPUs."""
