#!/usr/bin/env bash
# Fine-tunes a model on a few dozen labeled images, and scores it before and after.
#
#   examples/fine_tune.sh LABELED OUTPUT [WEIGHTS [OPTIONS FOR COS TRAIN...]]
#
# LABELED has any layout that `cos dataset prepare` reads. WEIGHTS are the initial weights.
set -euo pipefail
labeled=${1:?specify the directory of labeled images} output=${2:?specify an output directory} init=${3:-multicos}
shift $(($# < 3 ? $# : 3))

cos dataset prepare "$labeled" -o "$output/data" --val 0.2
cos train "$output/data/train" --val "$output/data/val" --init "$init" -o "$output/run" --resume "$@"
cos segment "$output/data/val/images" --weights "$init" -o "$output/before"
cos segment "$output/data/val/images" --weights "$output/run/best.safetensors" -o "$output/after"
# These images also selected the best epoch. For a published result, score a separate test set.
cos evaluate "$output/before" "$output/after" "$output/data/val/masks" --json "$output/scores.json"
