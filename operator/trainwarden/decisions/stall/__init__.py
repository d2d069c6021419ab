"""What the ranks of a job wait for, judged together. Standard library only, for `make test-gpu`."""
