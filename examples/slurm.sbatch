#!/bin/bash
# One seed per array task: sbatch [--job-name=NAME] examples/slurm.sbatch [env=NAME key=value ...]
#SBATCH --job-name=pong
#SBATCH --array=0-4
#SBATCH --cpus-per-task=8
#SBATCH --gpus=1
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=USR2@180
#SBATCH --open-mode=append

status=0
[ $# -gt 0 ] || set -- env=pong_paper device=cuda
# Since Slurm 22.05, srun does not inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" prefrl train "$@" "seed=$SLURM_ARRAY_TASK_ID" \
  "run_dir=runs/$SLURM_JOB_NAME/$SLURM_ARRAY_TASK_ID" || status=$?
# 140 is a checkpoint after USR2, which comes shortly before the time limit. Slurm requeues a preempted job itself.
if [ "$status" -eq 140 ]; then
  # For one of the tasks, SLURM_JOB_ID names the whole array.
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
fi
exit "$status"
