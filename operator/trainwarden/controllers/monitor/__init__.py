"""The GPUMonitor controller."""
