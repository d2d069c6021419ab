"""Where things are in a training pod, and what they are called."""

import zlib
from pathlib import PurePosixPath

TRAINER = "trainer"
COLLECTOR = "collector"
IMAGE_READER = "trainwarden-read-image"
CODE_UNPACKER = "trainwarden-unpack-code"
COLLECTOR_PORT = 9478
COLLECTOR_PORT_NAME = "trainwarden"
STATE_PATH = "/state"
METRICS_PATH = "/metrics"

JOB_VARIABLE = "TRAINWARDEN_JOB"
ATTEMPT_VARIABLE = "TRAINWARDEN_ATTEMPT"
CHECKPOINT_DIR_VARIABLE = "TRAINWARDEN_CHECKPOINT_DIR"
PROGRESS_VARIABLE = "TRAINWARDEN_PROGRESS"
POD_UID_VARIABLE = "TRAINWARDEN_POD_UID"  # on the collector only

ROOT_VARIABLE = "TRAINWARDEN_ROOT"  # for the preloaded library
ENTRY_VARIABLE = "TRAINWARDEN_ENTRY"  # has that library start the launcher
SINGLE_PROCESS_VARIABLE = "TRAINWARDEN_SINGLE_PROCESS"

IMAGE_LAUNCHER = "/opt/trainwarden/launcher"

ROOT = PurePosixPath("/run/trainwarden")

# Volumes, below the root. The progress file has its own, so that a flood in it crowds nothing out.
SHARED_DIR = "shared"
PROGRESS_DIR = "progress"
COMMAND_DIR = "command"

# Files, below the root.
LAUNCHER = f"{SHARED_DIR}/launcher"
HOOK_DIR = f"{SHARED_DIR}/hook"
PRELOAD_LIBRARY = f"{SHARED_DIR}/preload.so"
OWN_PRELOAD = f"{SHARED_DIR}/state/preload"  # the image's LD_PRELOAD
STATS_DIR = f"{SHARED_DIR}/records"  # from the hook: a file for each Python process
LAUNCHER_REPORT = f"{SHARED_DIR}/state/launcher"
RANK_EXITS = f"{SHARED_DIR}/state/exits"  # from the hook in torchrun or accelerate
COLLECTOR_MEMORY = f"{SHARED_DIR}/state/collector"
DELIVERED_COMMAND = f"{SHARED_DIR}/state/command"  # from the collector, for the launcher
DOORBELL = f"{SHARED_DIR}/state/doorbell"  # a FIFO: any byte makes the collector look at once
PROFILE_PREFIX = f"{SHARED_DIR}/state/profile."  # and a PID: from the hook, for the launcher
NOTES_DIR = f"{SHARED_DIR}/notes"  # from the hook: a JSON file for each field of `Saving`, and `metrics`
FENCED = f"{SHARED_DIR}/state/fenced"  # from the collector: newer pods have the checkpoint volume
PROGRESS_FILE = f"{PROGRESS_DIR}/progress.jsonl"
COMMAND_FILE = f"{COMMAND_DIR}/command"
TOKEN_DIGEST_FILE = f"{COMMAND_DIR}/token-digest"
REQUEST_FILE = f"{COMMAND_DIR}/request"


def spare_port(pod_uid: str) -> int:
    """Where a collector on the host's network listens if another has the usual port. Below the NodePorts."""
    return 20000 + zlib.crc32(pod_uid.encode()) % 9000
