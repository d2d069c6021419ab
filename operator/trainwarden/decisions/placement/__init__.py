"""Which nodes each waiting job should ask for, and whose turn it is."""
