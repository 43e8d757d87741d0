"""What an exception in a worker means for the run. TensorFlow itself may have failed to load."""

import errno
import re

from tfdist.spec.job import Job
from tfdist.util.errors import TfdistError
from tfdist.worker.events import Failure, RunFailedError

# Only TensorFlow's own allocator raises ResourceExhaustedError. A copy to a full GPU, the search
# for a convolution algorithm, cuDNN, cuBLAS and NCCL each say it in an error of another kind.
_GPU_IS_FULL = re.compile(
    "Dst tensor is not initialized|RESOURCE_EXHAUSTED|STATUS_ALLOC_FAILED|out.of.memory", re.I
)


def explain(error: Exception, job: Job) -> Failure:
    if isinstance(error, RunFailedError):
        return Failure(kind=error.kind, reason=f"{error.cause} {error.fix}")
    if is_out_of_memory(error):
        return Failure.out_of_memory(job.layout)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failure.disk_full(error.filename or "the chief's disk")
    if _is_a(error, "DeadlineExceededError"):
        return Failure(
            kind="collective_timeout",
            reason="a peer stopped answering. Check that its machine is up and can be reached.",
        )
    if isinstance(error, TfdistError):
        return Failure(kind="crashed", reason=f"{error.cause} {error.fix}".strip())
    return Failure(kind="crashed")


def is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError) or _is_a(error, "ResourceExhaustedError"):
        return True
    return _is_a(error, "OpError") and bool(_GPU_IS_FULL.search(str(error)))


def _is_a(error: Exception, class_name: str) -> bool:
    return any(kind.__name__ == class_name for kind in type(error).__mro__)
