"""Name the code that tfdist runs in other processes.

An import cannot reach it, since it would load TensorFlow or the user's code into the caller. A test
resolves these names, and those in the registries of this package.
"""

# These are programs, which `python_arguments` starts.
WORKER = "tfdist.worker.process"
AGENT = "tfdist.launch.nodes.agent"
MPI_SHIM = "tfdist.launch.nodes.mpi_shim"
GPU_PROBE = "tfdist.distribute.gpu_probe"
CUDA_PROBE = "tfdist.util.cuda_versions"
NCCL_PROBE = "tfdist.doctor.nccl_probe"
HOROVOD_PROBE = "tfdist.distribute.horovod_probe"
TORCH_PROBE = "tfdist.distribute.torch_probe"
TFDS_EXPORT = "tfdist.data.sources.tfds_export"
BATCH_JOB = "tfdist.study.queue.batch_job"
"""Scripts that wait in users' queues name this module, so it can never move."""

# These are functions from JSON to JSON, which `call_in_subprocess` calls.
TRY_MODEL = "tfdist.training.try_model:answer"
TRY_MODULE = "tfdist.training.pytorch.try_module:answer"
KERAS_INITIAL_WEIGHTS = "tfdist.training.keras_twin:write_initial_weights"
SAVE_AS_KERAS = "tfdist.training.keras_twin:save_as_keras"
TRY_PROGRAM = "tfdist.training.programs.try_program:answer"
DISSECT_MODEL = "tfdist.models.dissect:answer"
DISSECT_USER_MODEL = "tfdist.training.dissect_user_model:answer"
READ_USER_DATASET = "tfdist.data.user_dataset:answer"
DRAW_PREVIEW = "tfdist.data.preview:answer"


def python_arguments(program: str) -> tuple[str, ...]:
    """Return the arguments with which Python runs `program`."""
    # -P keeps the user's current folder, which may hold a random.py, off the import path.
    return ("-P", "-m", program)
