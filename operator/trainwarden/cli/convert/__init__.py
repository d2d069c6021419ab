"""Turns PyTorchJobs, TFJobs, TrainJobs and Jobs into TrainingJobs. It does no I/O."""
