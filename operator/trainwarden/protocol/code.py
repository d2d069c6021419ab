"""How a job's code travels: as one zip archive, cut into parts that each fit in a Secret."""

PART_KEY = "part"
PART_BYTES = 1024 * 1024  # the most that a Secret holds
MAX_PARTS = 20
MAX_UNPACKED_BYTES = 100 * 1024 * 1024
MAX_FILES = 20_000
