"""The sidecar of a training pod."""
