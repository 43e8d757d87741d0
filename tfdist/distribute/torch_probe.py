"""Load PyTorch on behalf of processes that must not import it.

This prints what it was built with. With the argument `gpus`, it fails unless each GPU computes.
"""

import json
import sys

from tfdist.util.processes import exit_at_once

if __name__ == "__main__":
    import torch
    from torch import distributed

    for index in range(max(torch.cuda.device_count(), 1) if "gpus" in sys.argv else 0):
        try:
            torch.ones(1, device=f"cuda:{index}").add(1).item()
        except (AssertionError, RuntimeError) as error:
            sys.exit(str(error).partition("\n")[0])
    built = {"gloo": distributed.is_gloo_available(), "nccl": distributed.is_nccl_available()}
    print(json.dumps({"version": torch.__version__, "mpi": False} | built))
    exit_at_once(0)
