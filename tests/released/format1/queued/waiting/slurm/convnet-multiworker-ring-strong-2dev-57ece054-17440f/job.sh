#!/bin/bash -l
#SBATCH --job-name=@JOB_NAME@
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --export=ALL
#SBATCH --output=@TICKET@/job.log
#SBATCH --open-mode=append

set -e
export NCCL_ALGO=Ring
exec @PYTHON@ -P -m tfdist.study.queue.batch_job @TICKET@
