"""Slim records of pods, nodes, readings and providers' replies."""
