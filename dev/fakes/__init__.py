"""Fake GPU nodes, GPU exporters and power switches."""
