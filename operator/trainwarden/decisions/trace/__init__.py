"""What a trace means: the cause of each wait, and where a job's time goes."""
