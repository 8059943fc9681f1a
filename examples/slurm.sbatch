#!/bin/bash
# One seed per array task: sbatch examples/slurm.sbatch
#SBATCH --array=0-4
#SBATCH --cpus-per-task=8
#SBATCH --gpus=1
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=USR2@180
#SBATCH --open-mode=append

status=0
srun prefrl train env=pong_paper "seed=$SLURM_ARRAY_TASK_ID" "run_dir=runs/pong/$SLURM_ARRAY_TASK_ID" || status=$?
# 140 is a checkpoint after USR2, which comes shortly before the time limit. Slurm requeues a preempted job itself.
if [ "$status" -eq 140 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
