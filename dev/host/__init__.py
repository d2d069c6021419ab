"""Processes, namespaces, ports and locks on this machine."""
