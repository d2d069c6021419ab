"""The `kubectl trainwarden` commands. Most gather a report, and print it as tables, JSON or YAML."""
