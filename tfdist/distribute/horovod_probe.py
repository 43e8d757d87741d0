"""Load Horovod on behalf of processes that must not import a framework.

`describe` prints what it was built with. `sum FOLDER` is one rank of the self-test.
"""

import json
import os
import sys
import warnings
from importlib import import_module
from pathlib import Path
from types import ModuleType

from tfdist.util.cuda_environment import restart_for_cuda
from tfdist.util.frameworks import framework_of
from tfdist.util.lean_imports import lean_imports


def describe() -> None:
    # Horovod only warns of a framework it was not built for, but the C++ ABI may have changed.
    warnings.filterwarnings("error", message="Framework .* installed with version")
    try:
        with lean_imports():
            import horovod

            hvd = import_module(f"horovod.{framework_of(os.environ)}")
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or repr(error))
    built = {"gloo": hvd.gloo_built(), "mpi": hvd.mpi_built(), "nccl": hvd.nccl_built()}
    print(json.dumps({"version": horovod.__version__} | {k: bool(v) for k, v in built.items()}))


def sum_ranks(folder: Path) -> None:
    """Write the sum that this rank received, by the name of the transport that carried it."""
    hvd, sums = _torch_sums() if framework_of(os.environ) == "torch" else _tensorflow_sums()
    (folder / f"{hvd.rank()}.json").write_text(json.dumps(sums))
    hvd.shutdown()


def _torch_sums() -> tuple[ModuleType, dict[str, float]]:
    with lean_imports():
        import horovod.torch as hvd
        import torch

    hvd.init()
    devices = {"gloo" if hvd.gloo_enabled() else "mpi": "cpu"}
    if hvd.nccl_built() and torch.cuda.device_count() >= hvd.size():
        torch.cuda.set_device(hvd.local_rank())
        devices["nccl"] = "cuda"
    shares = {name: torch.tensor([hvd.rank() + 1.0], device=on) for name, on in devices.items()}
    return hvd, {name: float(hvd.allreduce(share, op=hvd.Sum)) for name, share in shares.items()}


def _tensorflow_sums() -> tuple[ModuleType, dict[str, float]]:
    with lean_imports():
        import horovod.tensorflow as hvd
        import tensorflow as tf

    hvd.init()
    devices = {"gloo" if hvd.gloo_enabled() else "mpi": "/CPU:0"}
    gpus = tf.config.list_physical_devices("GPU")
    if hvd.nccl_built() and len(gpus) >= hvd.size():  # NCCL refuses two ranks on one GPU.
        gpu = gpus[hvd.local_rank()]
        tf.config.set_visible_devices(gpu, "GPU")
        tf.config.experimental.set_memory_growth(gpu, True)
        devices["nccl"] = "/GPU:0"
    else:
        tf.config.set_visible_devices([], "GPU")

    sums = {}
    for transport, device in devices.items():
        with tf.device(device):
            share = tf.constant(hvd.rank() + 1.0)
            sums[transport] = float(hvd.allreduce(share, op=hvd.Sum, device_dense=device))
    return hvd, sums


if __name__ == "__main__":
    if sys.argv[1] == "describe":
        describe()
    else:
        restart_for_cuda()
        sum_ranks(Path(sys.argv[2]))
