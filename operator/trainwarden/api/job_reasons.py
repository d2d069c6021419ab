"""The types of a TrainingJob's conditions, and the reasons of its conditions, Events and history.

Workers report a few more, about saving and resuming: `protocol.saving.SavingReason`.
"""

from enum import StrEnum


class JobCondition(StrEnum):
    SCHEDULED = "Scheduled"
    PROGRESSING = "Progressing"
    COMPLETE = "Complete"
    FAILED = "Failed"
    SPEC_APPLIED = "SpecApplied"
    WATCHED = "Watched"
    WORLD_SIZE = "WorldSize"
    SAVING = "Saving"
    RESUMED = "Resumed"


class EndReason(StrEnum):
    STALLED = "Stalled"
    CRASHED = "Crashed"
    OUT_OF_MEMORY = "OutOfMemory"
    DISRUPTED = "Disrupted"
    PREEMPTED = "Preempted"
    NODE_LOST = "NodeLost"
    GPU_FAULT = "GPUFault"
    SUSPENDED = "Suspended"
    SPEC_CHANGED = "SpecChanged"
    REQUESTED = "Requested"
    MAX_RUN_TIME = "MaxRunTimeExceeded"


# After these the job waits its turn again, which is no part of a restart.
BACK_TO_QUEUE = (EndReason.SUSPENDED, EndReason.PREEMPTED)


class JobReason(StrEnum):
    """Each is listed under the first condition that can have it."""

    # Scheduled
    SCHEDULED = "Scheduled"
    SCHEDULING = "Scheduling"
    UNSCHEDULABLE = "Unschedulable"
    SCHEDULE_TIMEOUT = "ScheduleTimeout"
    QUEUED = "Queued"
    WAITING_IN_LINE = "WaitingInLine"
    PREEMPTING = "Preempting"
    INSUFFICIENT_GPUS = "InsufficientGPUs"
    NO_MATCHING_NODES = "NoMatchingNodes"
    SUSPENDED = "Suspended"
    BACK_OFF = "BackOff"
    STOPPING_OLD_PODS = "StoppingOldPods"
    INVALID_SPEC = "InvalidSpec"
    PRIORITY_CLASS_MISSING = "PriorityClassMissing"
    NAME_TAKEN = "NameTaken"
    QUOTA_EXCEEDED = "QuotaExceeded"
    POD_SECURITY_VIOLATION = "PodSecurityViolation"
    CREATION_REFUSED = "CreationRefused"
    WAITING_FOR_DEPENDENCY = "WaitingForDependency"
    DEPENDENCY_MISSING = "DependencyMissing"
    DEPENDENCY_FAILED = "DependencyFailed"
    DEPENDENCY_CYCLE = "DependencyCycle"
    CREATING_CLAIM = "CreatingClaim"
    PROVISIONING_CLAIM = "ProvisioningClaim"
    CLAIM_MISSING = "ClaimMissing"
    CLAIM_NOT_BOUND = "ClaimNotBound"
    VOLUME_NOT_SHAREABLE = "VolumeNotShareable"
    # Progressing
    NOT_RUNNING = "NotRunning"
    STARTING = "Starting"
    INITIALIZING = "Initializing"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    CONTAINER_CANNOT_START = "ContainerCannotStart"
    SANDBOX_FAILED = "SandboxFailed"
    MOUNT_FAILED = "MountFailed"
    DEVICES_NOT_PREPARED = "DevicesNotPrepared"
    AWAITING_FIRST_STEP = "AwaitingFirstStep"
    ADVANCING = "Advancing"
    PAUSED = "Paused"
    WAITING = "Waiting"
    STALLED = "Stalled"
    WORKER_CRASHED = "WorkerCrashed"
    RESTARTING = "Restarting"
    NO_PROGRESS_SIGNAL = "NoProgressSignal"
    COLLECTOR_UNREACHABLE = "CollectorUnreachable"
    CHECKPOINT_VOLUME_HANGS = "CheckpointVolumeHangs"
    LOG_UNREADABLE = "LogUnreadable"
    PROGRESS_QUERY_UNAVAILABLE = "ProgressQueryUnavailable"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    # Complete and Failed
    UNFINISHED = "Unfinished"
    RESTART_LIMIT_REACHED = "RestartLimitReached"
    FATAL_EXIT_CODE = "FatalExitCode"
    MAX_RUN_TIME_EXCEEDED = "MaxRunTimeExceeded"
    # SpecApplied
    APPLIED = "Applied"
    AWAITING_RESTART = "AwaitingRestart"
    CLAIM_NOT_RESIZED = "ClaimNotResized"
    # Watched
    WATCHED = "Watched"
    COLLECTOR_DISABLED = "CollectorDisabled"
    HOOK_DISABLED = "HookDisabled"
    HOOK_FAILED = "HookFailed"
    HOOK_NOT_LOADED = "HookNotLoaded"
    NO_COMMAND = "NoCommand"
    NOT_PYTHON = "NotPython"
    # WorldSize
    AS_ASKED = "AsAsked"
    WORLD_SIZE_MISMATCH = "WorldSizeMismatch"
    # Saving and Resumed
    ON_DEMAND = "OnDemand"
    LEFT_TO_SCRIPT = "LeftToScript"
    DISABLED = "Disabled"
    SAVE_TOO_SLOW = "SaveTooSlow"
    RESUMED = "Resumed"
    NOT_SEEN = "NotSeen"
    # Events only
    NEW_RUN = "NewRun"
    PLACED = "Placed"
    MOVING = "Moving"
    STARTED = "Started"
    RECOVERED = "Recovered"
    RESTARTS_CLEARED = "RestartsCleared"
    CANNOT_SAVE = "CannotSave"
    CHECKPOINT_KEPT = "CheckpointKept"
    NODE_NOTICE = "NodeNotice"
    LOGS_NOT_KEPT = "LogsNotKept"
