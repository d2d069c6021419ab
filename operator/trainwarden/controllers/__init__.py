"""The kopf handlers, and one reconciler for each kind."""
