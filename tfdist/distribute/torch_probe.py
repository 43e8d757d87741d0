"""Print what PyTorch was built with, on behalf of processes that must not import it."""

import json

from tfdist.util.processes import exit_at_once

if __name__ == "__main__":
    import torch
    from torch import distributed

    built = {"gloo": distributed.is_gloo_available(), "nccl": distributed.is_nccl_available()}
    print(json.dumps({"version": torch.__version__, "mpi": False} | built))
    exit_at_once(0)
