"""Hangs and harmless pauses as local processes, under the real launcher, hook, collector and rules."""
