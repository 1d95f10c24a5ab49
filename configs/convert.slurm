#!/bin/bash
# Converts a dataset as a Slurm array, with a GPU for each part:
#
#   sbatch configs/convert.slurm /data/raw -o /data/shards --resize 256
#
# The arguments are those of `gdsio convert`, and every node must see them at the same paths. Submit the same
# line again to resume, with any size of array. A part that rejected inputs exits with 3, which Slurm counts as
# a failure; add `--on-error allow` if later jobs depend on this one.

#SBATCH --job-name=gdsio
#SBATCH --array=0-15
#SBATCH --ntasks=1
#SBATCH --gpus-per-task=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue

export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK  # some versions of srun do not inherit it
exec srun gdsio convert --part env --device cuda "$@"
