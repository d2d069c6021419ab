"""The Python client, and the work that it shares with the commands of the kubectl plugin."""
