#!/bin/bash
# Run a campaign on a SLURM allocation, from a shell in which `hullscan` works:
#
#     sbatch --nodes=4 --cpus-per-task=32 --gpus-per-node=1 campaign.sbatch campaign.yaml DIR
#
# Options of sbatch override the ones below. Shortly before its time limit the job puts itself back in the
# queue, and the campaign then continues where it was.
#SBATCH --job-name=hullscan
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

file=${1:?name the campaign file}
folder=${2:-campaign}
most_restarts=${HULLSCAN_MOST_RESTARTS:-50}

requeue() {
    kill "$driver"
    wait "$driver"
    if ((${SLURM_RESTART_COUNT:-0} < most_restarts)); then
        echo "The time limit is near: back into the queue." >&2
        scontrol requeue "$SLURM_JOB_ID" && exit 0
    fi
    echo "The campaign is unfinished. Submit it again to continue." >&2
    exit 75
}

on_cluster=()
if ((SLURM_JOB_NUM_NODES > 1)); then
    # This node is the head. Ray's token is in the user's cache folder, which the nodes share.
    head=${HULLSCAN_HEAD:-$(hostname)}
    port=$((20000 + SLURM_JOB_ID % 10000))
    others=$((SLURM_JOB_NUM_NODES - 1))
    # With a database that they can reach, the other nodes calculate as well as screen.
    worker=(${HULLSCAN_MONGODB_URI:+-- hullscan worker --wait --dir "$folder"})
    srun --overlap --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" \
        --cpus-per-task="$SLURM_CPUS_PER_TASK" hullscan node --join "$head:$port" "${worker[@]}" &
    on_cluster=(hullscan node --host "$head" --port "$port" --nodes "$SLURM_JOB_NUM_NODES" --)
fi

# In the background, because bash runs a trap only between commands.
"${on_cluster[@]}" hullscan run "$file" --dir "$folder" &
driver=$!
trap requeue USR1
wait "$driver"
