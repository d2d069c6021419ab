"""The jobs on which `measure_diagnosis` scores the diagnosis."""
