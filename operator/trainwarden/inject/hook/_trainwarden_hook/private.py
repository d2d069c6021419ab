"""Every private name of a framework or of Python that the hook uses, and what is lost if it is missing.

A missing name never breaks training. A test checks that no other file of the hook has one.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# PyTorch, as paths from `torch`.
IS_COMPILING = "_utils.is_compiling"  # nothing: it stands in for the public one before PyTorch 2.3
LOADER_ITERATOR = "utils.data.dataloader._BaseDataLoaderIter"  # the count of batches
LOADER_WORKER = "utils.data._utils.worker"  # with the next, what DataLoader workers wait for
WORKER_LOOP = "_worker_loop"
REGISTER_BUILTIN = "jit._builtins._register_builtin"  # the loss: TorchScript must be told of our `backward`
FOREACH_NORM = "_foreach_norm"  # the gradient norm
GLOO_DUMP = "_C._distributed_c10d._dump_fr_trace_json"  # with the next two, deadlocks and time in collectives
NCCL_DUMP = "_C._distributed_c10d._dump_nccl_trace_json"
HAS_PRIMARY_CONTEXT = "_C._cuda_hasPrimaryContext"
GLOO_PICKLE = "_C._distributed_c10d._dump_fr_trace"  # with the next, the size of collectives
NCCL_PICKLE = "_C._distributed_c10d._dump_nccl_trace"
GROUP_NAMES = "distributed.distributed_c10d._world.pg_names"  # which ranks a process group has
DEFAULT_STORE = "distributed.distributed_c10d._get_default_store"  # saving on demand with several ranks
# Without its `skip_code` the compiler would trace the hook, which therefore turns itself off.
EVAL_FRAME_MODULE = "torch._dynamo.eval_frame"

# Methods of Hugging Face's Trainer: saving on demand, and resuming.
AFTER_STEP = "_maybe_log_save_evaluate"
SAVE_CHECKPOINT = "_save_checkpoint"
SAVE_RNG_STATE = "_save_rng_state"
GET_OUTPUT_DIR = "_get_output_dir"

# Lightning: saving on demand, and resuming.
CALL_CALLBACKS = "_call_callback_hooks"  # also its own step, total and loss
CHECKPOINT_CONNECTOR = "_CheckpointConnector"
RESTORE = "_restore_modules_and_callbacks"
RUN = "_run"
SHOULD_ACCUMULATE = "fit_loop._should_accumulate"
SIGNAL_HANDLERS = "_signal_connector._original_handlers"
CHECKPOINT_IO = "strategy._checkpoint_io"  # only the wait for an asynchronous save
CALLBACK_METRICS = "_logger_connector._callback_metrics"  # only results; the public one starts a collective

# Keras, TensorFlow and JAX.
CALLBACKS_MODEL = "_model"  # saving on demand; with JAX the public one copies the weights
WORKER_COUNT = "extended._num_workers"  # the world size
JAX_DISTRIBUTED_MODULE = "jax._src.distributed"  # the same; `process_count` would take the GPU's memory

# Python.
IS_MAIN_INTERPRETER = "_is_main_interpreter"  # keeping out of subinterpreters; Python 3.12 has added it
THREADING_SHUTDOWN = "_shutdown"  # ending a script that only its idle threads keep alive
LOOP_WAKEUP_SOCKET = "_ssock"  # telling an idle event loop from one that waits for a host
SOCKET_MODULE = "_socket"  # the peer of a connection

# These are only compared with the functions on a stack. Such a wait is then named less exactly.
GET_DATA = "_get_data"
CUDA_SYNCHRONIZE = "_cuda_synchronize"
RUN_EVENT_LOOP = "_run_once"
TRAINER_LOAD_PREFIX = "_load_"


def find(owner: object, path: str) -> Any:
    """The attribute at a dotted path, or None."""
    for name in path.split("."):
        owner = getattr(owner, name, None)
    return owner
