"""Works out why a job is slow, stuck or not learning. The result is only reported, never acted on."""
