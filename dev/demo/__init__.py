"""`make demo` and `make picture`."""
