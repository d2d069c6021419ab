"""Writes the CRDs, reference, dashboards, alerts, install manifest and release files."""
