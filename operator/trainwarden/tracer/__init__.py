"""The optional node agent, which traces one trainer container with eBPF on request."""
