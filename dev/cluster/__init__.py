"""Local Kubernetes clusters, and what is installed on them."""
