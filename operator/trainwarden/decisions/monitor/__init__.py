"""What a GPUMonitor makes of its readings, and what it does about them."""
