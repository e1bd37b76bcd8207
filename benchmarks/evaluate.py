"""Time the whole `cos evaluate` command against a pysodmetrics loop, each in a new process.

    python benchmarks/evaluate.py DATA [--cases 3 250 2500 24mp first] [--repeats 3]

DATA contains `scoring/CAMO/{AINet,masks}` and `scoring/matlab/{SINet,masks}`. The loop over 2,500 pairs takes
minutes. Requires Linux or macOS, the dev extra and `pip install --no-deps pysodmetrics==1.6.2`.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import time_process

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1] / "cos_cli"
CASES = {
    "3": "3 pairs",
    "250": "250 CAMO pairs",
    "2500": "2,500 pairs",
    "24mp": "4 pairs of 24 megapixels",
    "first": "250 pairs, first run after installing",
}

REFERENCE_SCRIPT = """
import json, sys, warnings
from pathlib import Path
import cv2
import py_sod_metrics as sod

warnings.simplefilter("ignore")
predictions, masks, output = map(Path, sys.argv[1:])
scorers = [sod.Smeasure(), sod.WeightedFmeasure(), sod.MAE(), sod.Emeasure(), sod.Fmeasure()]
for path in sorted(masks.glob("*.png")):
    prediction, mask = cv2.imread(str(predictions / path.name), 0), cv2.imread(str(path), 0)
    for scorer in scorers:
        scorer.step(prediction, mask)
results = {key: value for scorer in scorers for key, value in scorer.get_results().items()}
metrics = {"s_measure": results["sm"], "weighted_f": results["wfm"], "mae": results["mae"]}
for name in "ef":
    adaptive, curve = results[name + "m"]["adp"], results[name + "m"]["curve"]
    metrics |= {name + "_adaptive": adaptive, name + "_mean": curve.mean(), name + "_max": curve.max()}
output.write_text(json.dumps(metrics))
"""

RESIZE_SCRIPT = """
import sys, cv2
cv2.imwrite(sys.argv[2], cv2.resize(cv2.imread(sys.argv[1], 0), (6000, 4000)))
"""


def install_package(directory: Path, compiled: bool) -> Path:
    """Copy the package to `directory` without caches. If `compiled`, add the bytecode that pip writes."""
    shutil.copytree(
        PACKAGE_DIRECTORY, directory / PACKAGE_DIRECTORY.name, ignore=shutil.ignore_patterns("__pycache__")
    )
    if compiled:
        subprocess.run([sys.executable, "-m", "compileall", "-q", directory], check=True)
    return directory


def prepare_directories(case: str, scoring_directory: Path, temporary_directory: Path) -> tuple[Path, Path]:
    if case == "3":
        return scoring_directory / "matlab/SINet", scoring_directory / "matlab/masks"
    sources = scoring_directory / "CAMO/AINet", scoring_directory / "CAMO/masks"
    if case in ("250", "first"):
        return sources
    for source in sources:
        target = temporary_directory / source.name
        target.mkdir()
        files = sorted(source.glob("*.png"))
        if case == "2500":
            for copy_index in range(10):
                for file in files:
                    (target / f"{copy_index}-{file.name}").symlink_to(file)
        else:
            # Resize in a subprocess, because a child inherits the peak memory figure of its parent.
            for file in files[:4]:
                subprocess.run([sys.executable, "-c", RESIZE_SCRIPT, file, target / file.name], check=True)
    return temporary_directory / "AINet", temporary_directory / "masks"


def benchmark_case(case: str, scoring_directory: Path, temporary_directory: Path, repeats: int) -> list[str]:
    directories = prepare_directories(case, scoring_directory, temporary_directory)
    site_directory = install_package(temporary_directory / "site", compiled=case != "first")
    command = "-m", "cos_cli", "evaluate", *directories
    runs = sorted(
        time_process(*command, cwd=site_directory) for _ in range(1 if case == "first" else repeats)
    )
    cos_run = runs[len(runs) // 2]
    reference_run = time_process(
        "-c", REFERENCE_SCRIPT, *directories, temporary_directory / "reference.json", cwd=temporary_directory
    )

    time_process(*command, "--json", temporary_directory / "cos.json", cwd=site_directory)
    metrics = json.loads((temporary_directory / "cos.json").read_text())["results"][0]["metrics"]
    expected = json.loads((temporary_directory / "reference.json").read_text())
    return [
        CASES[case],
        *(f"{run.seconds:.2f} s" for run in (cos_run, reference_run)),
        f"{reference_run.seconds / cos_run.seconds:.1f}x",
        f"{cos_run.cpu_seconds:.1f} / {reference_run.cpu_seconds:.1f} s",
        f"{cos_run.peak_megabytes:.0f} / {reference_run.peak_megabytes:.0f} MB",
        f"{max(abs(metrics[key] - value) for key, value in expected.items()):.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3, help="number of cos runs; the median is reported")
    options = parser.parse_args()
    print("| Case | cos | pysodmetrics | Speed-up | CPU time | Peak memory | Largest difference |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for case in options.cases:
        with tempfile.TemporaryDirectory() as temporary_directory:
            row = benchmark_case(
                case, options.data.resolve() / "scoring", Path(temporary_directory), options.repeats
            )
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
