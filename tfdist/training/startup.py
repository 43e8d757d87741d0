"""Set TensorFlow up for a job, which a process can do only once."""

import tensorflow as tf

from tfdist.distribute.factory import create_strategy
from tfdist.distribute.strategy import Strategy
from tfdist.spec.job import Job
from tfdist.spec.loops.builtin_loop import can_overlap


def start_tensorflow(job: Job, first_gpu: int = 0) -> Strategy:
    """Set this process's threads and devices, and meet the other workers."""
    tf.config.threading.set_intra_op_parallelism_threads(job.layout.threads)
    tf.config.threading.set_inter_op_parallelism_threads(job.inter_op_threads)
    if job.spec.deterministic:
        tf.config.experimental.enable_tensor_float_32_execution(False)
        tf.config.experimental.enable_op_determinism()
    strategy = create_strategy(
        job.strategy,
        job.spec,
        device_type=job.layout.device_type,
        local_replicas=job.local_replicas,
        first_gpu=first_gpu,
        overlap=can_overlap(job),
        supervised=True,
    )
    strategy.barrier()
    return strategy
