"""The life of a TrainingJob; `lifecycle.decide` is the way in."""
