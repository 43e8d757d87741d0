"""Start a worker for mpirun on a remote node. The arguments are the worker's command.

mpirun logs in afresh, without the modules and the GPUs that the node's agent was given. So the
worker takes that process's environment, read from the kernel so that no file holds it.
"""

import json
import os
import sys
from pathlib import Path

import psutil

PASSED_VARIABLE = "TFDIST_PASSED"
_OF_THE_LAUNCHER = ("OMPI_", "OPAL_", "PRTE_", "PMI", "MPI_", "MV2_", "HYDRA_", "SLURM")


def main(order_file: str, *command: str) -> None:
    agent = psutil.Process(json.loads(Path(order_file).read_bytes())["supervisor_pid"])
    passed = os.environ.get(PASSED_VARIABLE, "").split(",")
    for name, value in agent.environ().items():
        if name not in passed and not name.startswith(_OF_THE_LAUNCHER):
            os.environ[name] = value
    os.execv(command[0], command)


if __name__ == "__main__":
    main(sys.argv[-1], *sys.argv[1:])
