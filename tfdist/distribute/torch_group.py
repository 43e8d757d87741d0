"""TorchGroup is the small protocol through which the PyTorch loop sees every strategy."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from pkgutil import resolve_name

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from tfdist.results.record import Collective
from tfdist.spec.job import Job
from tfdist.spec.strategies import STRATEGIES
from tfdist.util.errors import InfeasibleError
from tfdist.worker.peers import Peers


class Averaging:
    """An Averaging joins a module and its optimizer to those of the other ranks.

    This base class has no other ranks.
    """

    def __init__(self, module: nn.Module, optimizer: Optimizer) -> None:
        self.module = module
        self.optimizer = optimizer

    def backward(self, *, last: bool, sending: bool) -> AbstractContextManager[object]:
        """Return the context for one forward and backward pass. Only the `last` of a step sends."""
        return nullcontext()

    @contextmanager
    def averaged(self, *, sending: bool) -> Iterator[None]:
        """Wait for the gradients' means, and hold them for the update inside the block."""
        yield


class TorchGroup(Peers):
    """A TorchGroup has one rank for each device."""

    connection_errors: tuple[type[Exception], ...] = (RuntimeError,)

    def __init__(self, job: Job, device: torch.device) -> None:
        self.job = job
        self.device = device
        self.on_gpu = device.type == "cuda"
        self.variant = STRATEGIES[job.strategy].variant

    @abstractmethod
    def wrap(self, module: nn.Module, optimizer: Optimizer) -> Averaging:
        """Have the gradients averaged over the ranks, which are more than one."""

    @abstractmethod
    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        """Give every rank the chief's values, in place."""

    @abstractmethod
    def summing(self, tensors: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
        """Return a function that sums vectors over the ranks, in the messages that gradients take.

        Only its first sums are those of `tensors`, since it may work in place.
        """

    @abstractmethod
    def describe(self) -> Collective: ...

    def count_replicas(self) -> int:
        (total,) = self.summing([torch.ones(1, device=self.device)])()
        return round(float(total))

    def wait(self) -> None:
        """Wait for all that the device has been given."""
        if self.on_gpu:
            torch.cuda.synchronize(self.device)

    def timeline(self, path: Path) -> AbstractContextManager[None]:
        """Record the collectives inside the block, if the strategy obeys `spec.timeline`."""
        return nullcontext()

    def warnings(self) -> list[str]:
        return []


def start_torch(job: Job, first_gpu: int = 0) -> TorchGroup:
    """Set this process's threads and device, and wait for the other workers."""
    torch.set_num_threads(job.layout.threads)
    torch.use_deterministic_algorithms(job.spec.deterministic)
    device = torch.device("cpu")
    if job.layout.device_type == "gpu":
        if (seen := torch.cuda.device_count() * torch.cuda.is_available()) <= first_gpu:
            raise InfeasibleError(
                f"this worker needs {first_gpu + 1} GPUs, and PyTorch {torch.__version__} "
                f"can use {seen}.",
                "Check CUDA_VISIBLE_DEVICES, and that the driver is new enough for its CUDA.",
            )
        torch.cuda.set_device(device := torch.device("cuda", first_gpu))
        # TensorFlow does all three by default, and would otherwise win for that reason alone.
        fast = not job.spec.deterministic
        torch.backends.cudnn.benchmark = fast
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = fast
    group: TorchGroup = resolve_name(job.topology.factory)(job, device)
    group.barrier()
    return group
