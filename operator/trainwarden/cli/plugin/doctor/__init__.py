"""`doctor`: checks an installation from its CRDs to its exporters, and names the fix for each fault."""
