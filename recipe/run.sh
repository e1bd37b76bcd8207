#!/usr/bin/env bash
# Trains the bundled weights and writes them to RUNS/weights. Run it again to resume.
#
#   recipe/run.sh DATA RUNS
#
# DATA contains the datasets train/, val/ and animals/ (images/ and masks/), infrared/train/ and depth/train/
# (images/ and infrared/ or depth/), and empty/ (images without an animal). It also contains the groups
# that recipe/presence.py lists. docs/model-card.md gives their sources.
set -euo pipefail
data=$(cd "${1:?name the data directory}" && pwd) runs=${2:?name a directory for the runs} recipe=$(dirname "$0")

python "$recipe/split.py" "$data" "$runs/split"
split=$runs/split

run_stage() {
  local name=$1
  shift
  torchrun --standalone --nproc-per-node "${PROCESSES:-2}" -m cos_cli train "$@" \
    --preset "$recipe/$name.toml" -o "$runs/$name" --resume
}
# Camouflaged images are sampled twice as often as the other animals.
masks=("$data/train" "$data/train" "$data/animals" --val "$split/val")
masks+=(--empty "$split/empty/train" --val-empty "$split/empty/val")

run_stage 1-encoder "${masks[@]}" --pairs "$data/infrared/train"
run_stage 2-sharpen "${masks[@]}" --pairs "$data/infrared/train" --init "$runs/1-encoder/last.safetensors"
multicos=$runs/2-sharpen/best.safetensors
# The few MiDaS maps are much cleaner than the others.
run_stage 3-lite "$split/depth/"{other,midas,midas,midas,midas} --val "$split/depth/val" --init "$multicos"
lite=$runs/3-lite/best.safetensors
run_stage 4-bfser "${masks[@]}" --init "$lite" --init "$multicos"
run_stage 5-dafnet "${masks[@]}" --init "$lite" --init "$multicos"
python "$recipe/presence.py" "$data" "$multicos" "$runs/6-presence.safetensors"

python "$recipe/pack.py" "$runs/weights" multicos="$runs/6-presence.safetensors" lite="$lite" \
  bfser="$runs/4-bfser/best.safetensors" dafnet="$runs/5-dafnet/best.safetensors"
