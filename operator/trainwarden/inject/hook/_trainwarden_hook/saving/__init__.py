"""Saves before a stop, resumes after one, and keeps what earlier attempts saved."""
