"""Pure decisions about one TrainingJob. Start at `lifecycle.decide`."""
