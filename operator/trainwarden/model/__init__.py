"""The fields that decisions read of pods, nodes, GPU readings and providers' replies."""
