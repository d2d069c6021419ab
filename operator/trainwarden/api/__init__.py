"""The custom resources, and records of what the operator observes."""
