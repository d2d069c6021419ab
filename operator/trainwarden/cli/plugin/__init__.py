"""What `kubectl trainwarden` does. Each command gathers a report, which is then printed or serialised."""
