"""When a pool's nodes are turned off and on. `plan` is the way in."""
