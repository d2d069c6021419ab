"""What runs in the user's container: the launcher (C) and the hook (Python 3.8 and later)."""
