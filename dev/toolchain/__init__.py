"""Downloads and builds the programs, Python environments and images that tests run."""
