"""The TrainingJob controller: all I/O around `decisions/job/`. Start at `controller.py`."""
