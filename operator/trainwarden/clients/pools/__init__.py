"""Pool providers: `interface` is what they offer, and `providers` picks one from its settings."""
