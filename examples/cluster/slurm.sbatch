#!/bin/bash
# Sixteen jobs on one store. Submit it from the folder of latentmill.yaml, and again if its time
# ran out or the list has grown.
#SBATCH --job-name=latentmill
#SBATCH --array=1-16
#SBATCH --gpus=1
#SBATCH --cpus-per-task=12
#SBATCH --mem=64G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@60

exec latentmill work
