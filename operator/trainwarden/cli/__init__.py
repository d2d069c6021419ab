"""The `trainwarden` command."""
