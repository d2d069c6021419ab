"""The two custom resources."""
