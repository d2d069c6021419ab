"""Pure builders of the objects that run a TrainingJob."""
