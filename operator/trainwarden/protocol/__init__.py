"""Formats and names that training pods and the operator share."""
