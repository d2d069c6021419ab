"""Training pods as local processes, with no cluster."""
