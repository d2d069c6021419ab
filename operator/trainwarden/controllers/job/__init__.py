"""Observes, decides, applies and reports for TrainingJobs."""
