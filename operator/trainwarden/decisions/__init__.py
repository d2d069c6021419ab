"""Pure functions from a snapshot and the time to a plan with reasons."""
