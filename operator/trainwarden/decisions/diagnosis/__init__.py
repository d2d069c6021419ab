"""Why a job is slow, stuck or not learning. It informs, and nothing acts on it."""
