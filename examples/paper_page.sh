#!/usr/bin/env bash
# Builds WORK/paper.pdf with the main table, a size breakdown, PR curves and the qualitative figure.
#
#   examples/paper_page.sh DATASETS WORK METHOD...
#
# DATASETS contains DATASET/images and DATASET/masks for each test set. A METHOD is a model name, a weight
# file, or a directory of existing predictions, METHOD/DATASET/NAME.png. Set PUBLISHED=0 for datasets that
# are not benchmarks.
set -euo pipefail
usage="usage: paper_page.sh DATASETS WORK METHOD..."
datasets=${1:?$usage} work_directory=${2:?$usage}
: "${3:?$usage}"
shift 2

prediction_directories=()
for method in "$@"; do
  if [[ -d $method ]]; then
    prediction_directories+=("$method")
    continue
  fi
  # The name includes the parent directories, because every training run writes best.safetensors.
  name=${method%.safetensors}
  name=${name#"${name%%[!./]*}"}
  output_directory=$work_directory/predictions/${name//\//-}
  cos segment "$datasets"/*/images --weights "$method" -o "$output_directory"
  prediction_directories+=("$output_directory")
done

options=(--metrics s_measure,weighted_f,e_mean,mae --by size --figure-rows 4)
[[ ${PUBLISHED:-1} == 0 ]] || options+=(--published)
cos evaluate "${prediction_directories[@]}" "$datasets" "${options[@]}" \
  --latex "$work_directory/tables.tex" --plots "$work_directory/plots" --figure "$work_directory/figure.pdf" \
  --json "$work_directory/scores.json" --report "$work_directory/report.html"

cd "$work_directory"
# An existing paper.tex is retained, so that a rerun updates the results inside an edited document.
if [[ ! -e paper.tex ]]; then
  {
    cat <<'LATEX'
\documentclass{article}
\usepackage[margin=15mm]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}
\input{tables}
\begin{figure}[tp]\centering
LATEX
    for plot in plots/*-pr.pdf; do
      printf '\\includegraphics[width=0.4\\linewidth]{\\detokenize{%s}}\n' "$plot"
    done
    cat <<'LATEX'
\caption{Precision-recall curves.}
\end{figure}
\begin{figure}[tp]\centering
\includegraphics[width=\linewidth,height=0.55\textheight,keepaspectratio]{figure.pdf}
\caption{Qualitative comparison.}
\end{figure}
\end{document}
LATEX
  } >paper.tex
fi
pdflatex -interaction=batchmode -halt-on-error paper.tex >/dev/null || {
  echo "pdflatex failed. See $PWD/paper.log." >&2
  exit 1
}
echo "Wrote $PWD/paper.pdf."
