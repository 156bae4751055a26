#!/bin/bash
# One extraction in eight parts:
#
#     sbatch examples/extract.sbatch DATASET --cache DIR --accept-skips
#
# The arguments go to `relcache extract`, which finds its part in Slurm's environment. DIR must be on a file system that
# every node shares. If a task fails or runs out of time, submit the same line again: only what is missing is done.
#
#SBATCH --job-name=relcache-extract
#SBATCH --array=0-7
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=2:00:00
#SBATCH --requeue
#SBATCH --output=relcache-%A_%a.log

# exec lets relcache hear Slurm's SIGTERM, on which it saves the images in hand.
exec relcache extract "$@"
