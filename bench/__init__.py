"""Benchmarks. `make bench` runs each measure_<topic>.py."""
