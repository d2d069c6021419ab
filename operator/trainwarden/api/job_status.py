"""A TrainingJob's status. It is the only state that survives a restart of the operator."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from trainwarden.api.base import Condition, Conditions, Json, Model, Time
from trainwarden.api.diagnosis import Diagnosis
from trainwarden.api.job_reasons import EndReason, JobCondition
from trainwarden.api.vendors import Vendor

MAX_HISTORY = 20


class Phase(StrEnum):
    PENDING = "Pending"
    STARTING = "Starting"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class ChosenAccelerator(Model):
    vendor: Vendor
    """The vendor."""
    model: str | None = None
    """The model, as the nodes' labels or the DRA driver state it."""


class CheckpointClaim(Model):
    claim_name: str
    """The PersistentVolumeClaim."""
    last_save_time: Time | None = None
    """When this run's newest whole checkpoint was written."""
    step: int | None = None
    """Its step."""
    path: str | None = None
    """Its file or folder, as the trainer sees it."""
    save_seconds: float | None = None
    """How long the last save took."""
    kept_path: str | None = None
    """Where a checkpoint is kept that an attempt which started over would have destroyed."""


class Progress(Model):
    step: int | None = None
    """The latest step, as the script or its framework counts. Failing both, the steps of this attempt."""
    total_steps: int | None = None
    """The number of steps to take, if the job has said."""
    loss: float | None = None
    """The latest loss."""
    last_progress_time: Time | None = None
    """When progress was last seen. Updated about once a minute."""
    estimated_completion_time: Time | None = None
    """When it will reach `totalSteps`, at this attempt's mean pace."""
    metrics: dict[str, float] | None = None
    """The last 20 results that the script or its framework reported, once its pods have ended."""


class EndedAttempt(Model):
    attempt: int
    """Its number."""
    reason: EndReason
    """The root cause of its end."""
    message: str
    """What happened, with the evidence."""
    charged: bool = False
    """Whether it counted against `restarts.limit`."""
    worker: int | None = None
    """The worker at fault, or the suspect of a stall."""
    node: str | None = None
    """That worker's node."""
    exit_code: int | None = None
    """The exit code of the rank that failed."""
    step: int | None = None
    """The last step seen."""
    first_step: int | None = None
    """The first step that the script or its framework named."""
    start_time: Time | None = None
    """When all its workers ran."""
    first_step_time: Time | None = None
    """When it took its first step."""
    checkpoint_time: Time | None = None
    """When it last wrote to the checkpoint volume."""
    last_progress_time: Time | None = None
    """When the stall began in which it ended."""
    end_time: Time
    """When it was ended."""
    trained_seconds: int = 0
    """For how long it trained."""
    redone_seconds: int = 0
    """The part of that which was lost. It is corrected when a later attempt shows where it resumed."""


class Goodput(Model):
    queued_seconds: int = 0
    """Waiting for GPUs, volumes or other jobs, or suspended."""
    starting_seconds: int = 0
    """From having nodes to the first step."""
    training_seconds: int = 0
    """Useful work."""
    stalled_seconds: int = 0
    """From the last progress before a stall to its end."""
    restarting_seconds: int = 0
    """From the end of an attempt to the first step of the next."""
    redone_seconds: int = 0
    """Training that was lost with its attempt, as no checkpoint of it was written, or none was loaded."""
    percent: int | None = None
    """Training as a share of all but the queued time."""
    lost_gpu_hours: Annotated[float, Field(alias="lostGPUHours")] = 0
    """The starting, stalled, restarting and redone time of all its GPUs."""
    update_time: Time
    """The parts add up to the time from `submitTime` to this."""


class Target(Model):
    choice: int
    """The index in `spec.accelerators`."""
    node_terms: list[Json] = Field(default=[])
    """The node affinity that keeps all workers on one model."""
    avoid_nodes: list[str] = Field(default=[])
    """Nodes that the pods avoid."""
    one_node: bool = False
    """Whether all workers must share a node, for the sake of a volume."""
    devices: str | None = None
    """The GPUs that the pods claim through DRA, as `resource@product`. Unset under a device plugin."""


class Placement(Model):
    job_name: str
    """The Job that runs the workers."""
    target: Target
    """The nodes that it may use."""
    shape: str
    """A digest of the spec that it was made from."""
    workers: int
    """Its number of pods."""
    processes: int | None = None
    """The world size that was asked for, where one follows from the spec."""
    collector: bool = True
    """Whether its pods have the collector."""
    queue: str | None = None
    """The Kueue queue that it was sent to."""
    gated: bool = False
    """Whether its pods are kept from the scheduler until pods of lower priority have stopped."""
    refused_time: Time | None = None
    """Since when the scheduler has found no node for one of its pods."""
    partial_time: Time | None = None
    """Since when some of its pods have had a node and others not."""


class Preemption(Model):
    time: Time
    """When it began."""
    message: str
    """Whom it stopped. Jobs in other namespaces are not named."""
    victims: list[str]
    """The UIDs of those TrainingJobs."""


class StepAt(Model):
    step: int
    """The step."""
    time: Time
    """When it was taken."""


class Wait(Model):
    since: Time
    """The last progress."""
    worker: int | None = None
    """The worker that the others wait for."""
    message: str
    """Who waits for what, and where."""
    gist: str = ""
    """The suspect ranks and their kind of wait. The message is renewed when this changes."""


class Attempt(Model):
    in_place: bool = False
    """Whether it runs in the pods of the attempt before."""
    stop_time: Time | None = None
    """When the pods were last told to stop the attempt before."""
    init_time: Time | None = None
    """When one of the template's init containers was first seen running."""
    start_time: Time | None = None
    """When all workers ran."""
    first_step_time: Time | None = None
    """When it took its first step."""
    first_step: int | None = None
    """The first step that the script or its framework named."""
    pace_origin: StepAt | None = None
    """The step from which its pace is measured."""
    reads_log: bool = False
    """Whether its progress is read from log lines such as `step 10`, for lack of any other signal."""
    wait: Wait | None = None
    """What its ranks wait for, while it makes no progress."""
    succeeded_workers: list[int] = Field(default=[])
    """Workers that have finished their work."""
    success_time: Time | None = None
    """When the last of those did."""
    gpus_read: bool = False
    """Whether a GPUMonitor has read its GPUs, so that a missing reading is a gap in the evidence."""
    veto_time: Time | None = None
    """When GPU power or RDMA traffic last kept it from counting as frozen."""
    crash_time: Time | None = None
    """When a crash was seen whose cause is not yet clear."""
    dump: int = 0
    """The last stack dump asked of the pods."""
    dump_time: Time | None = None
    """When that was asked for, while the stall lasts."""
    stall_time: Time | None = None
    """Since when it has been stalled, once that has been reported and left to run."""
    stalled_seconds: int = 0
    """The length of the reported stalls that it has come back from."""
    silence_time: Time | None = None
    """Since when a collector has not answered."""
    checkpoint_time: Time | None = None
    """When it last wrote to the checkpoint volume."""
    saves_on_demand: bool = False
    """Whether it is in a training loop that saves when asked."""
    save: int = 0
    """The last save asked of the pods."""
    save_answered: int = 0
    """The last of those that has succeeded or failed."""
    heeded_notices: list[str] = Field(default=[])
    """The preemption or maintenance notices on its nodes for which it has been asked to save."""
    exit_code_is_trusted: bool = False
    """Whether all its pods have a launcher, which never exits with 0 when it is stopped."""


class Retry(Model):
    time: Time
    """The earliest next try."""
    after: str
    """Why it waits: `Failures`, or `Shortage` or `Refusal` after `scheduleTimeout`."""


class Learned(Model):
    vendor: Vendor | None = None
    """The vendor on which it has trained."""
    startup_seconds: int | None = None
    """The longest that it has needed for its first step."""
    init_seconds: int | None = None
    """The longest that its init containers have needed."""
    longest_pause_seconds: int = 0
    """The longest pause that it has come back from."""
    frozen_rule_off_seconds: int | None = None
    """The frozen rule has fired, and stays off until an attempt has trained for longer than this."""
    suspect_nodes: list[str] = Field(default=[])
    """The node of each recent stall's suspect. One that is listed twice is avoided."""
    queried_progress: bool = False
    """Whether a GPUMonitor's `queries.progress` has reported on it."""
    fruitless_attempts: int = 0
    """Attempts in a row that made no progress."""
    early_crashes: int = 0
    """Attempts in a row that crashed while other workers had nodes but were still starting."""
    first_step: int | None = None
    """The first step that the script names when it starts from the beginning."""
    stray_pods: bool = False
    """Whether pods of an earlier attempt may still run out of reach, so that the next must fence them off."""
    refused_shape: str | None = None
    """The digest of a spec that the scheduler has refused despite room. It picks no victims until it runs."""
    moves: int = 0
    """Placements in a row that were given up before all workers had a node."""
    schedule_timeouts: int = 0
    """Placements in a row that ran into `scheduleTimeout`."""


class TrainingJobStatus(Model):
    """What has been observed and done."""

    phase: Phase | None = None
    """A summary for display. The conditions carry the state."""
    reason: str | None = None
    """For display: the reason of the condition that explains the phase, or `WorldSizeMismatch`."""
    observed_generation: int = -1
    """The generation of the spec that this status reflects."""
    conditions: Conditions = Field(default=[])
    """`Scheduled`, `Progressing`, `Complete` and `Failed`, which carry the state, and some that inform."""
    attempt: int = 1
    """The present or next attempt, from 1. It never goes down, even with a new `runID`."""
    first_attempt: int = 1
    """The attempt with which this run began."""
    restarts: int = 0
    """Restarts charged to `restarts.limit`. An hour of steady progress clears it."""
    queue_position: int | None = None
    """Its place among the jobs that wait for the same nodes or quota. Above 10, rounded up: 30, 100, 300."""
    preemption: Preemption | None = None
    """The last time in this run that it preempted other jobs."""
    accelerator: ChosenAccelerator | None = None
    """What the job is placed on."""
    checkpoints: CheckpointClaim | None = None
    """Its checkpoint volume."""
    progress: Progress | None = None
    """How far it is."""
    diagnosis: Diagnosis | None = None
    """Why it is slow, stuck or not learning. It informs, and restarts nothing."""
    goodput: Goodput | None = None
    """Where this run's time has gone."""
    history: list[EndedAttempt] = Field(default=[])
    """The last 20 attempts that ended without success, oldest first."""
    run_id: Annotated[str | None, Field(alias="runID")] = None
    """The `runID` that this status is about."""
    submit_time: Time | None = None
    """When this run was asked for. Among jobs of one priority, the oldest goes first."""
    start_time: Time | None = None
    """When this run first had all workers running."""
    completion_time: Time | None = None
    """When it succeeded or failed."""
    run_seconds: int = 0
    """How long the ended attempts of this run have run."""
    restart_request: str | None = None
    """The last value of the `trainwarden.dev/restart` annotation that was acted on."""
    save_request: str | None = None
    """The same for `trainwarden.dev/save`."""
    placements: int = 0
    """How many Jobs have been made for it."""
    placement: Placement | None = None
    """The present Job."""
    current: Attempt = Attempt()
    """The present attempt."""
    retry: Retry | None = None
    """Set while it backs off."""
    learned: Learned = Learned()
    """What its attempts have shown."""

    def condition(self, kind: JobCondition) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)

    def reason_of(self, kind: JobCondition) -> str | None:
        condition = self.condition(kind)
        return condition.reason if condition else None

    def holds(self, kind: JobCondition) -> bool:
        condition = self.condition(kind)
        return condition is not None and condition.status == "True"
