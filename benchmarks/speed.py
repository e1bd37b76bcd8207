"""Time each inference command and its Python function, including file I/O, and other models' backbones.

    python benchmarks/speed.py [--images DIR] [--data DIR] [--only WORD ...]
    python benchmarks/speed.py --device cuda --count 6000 --large-count 600

Each measurement uses a new process and warm caches. The time of a command includes startup; that of a Python
function excludes model loading. The reference backbones have random weights, run in unmodified float32
PyTorch and read no files. `--data` adds a comparison of `cos evaluate` with pysodmetrics.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

from processes import time_process

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
BASELINE = "baseline: two PVTv2-B2, 448 px"
REFERENCE_BACKBONES = {  # timm name, input size, encoders per image, timed passes, timm options
    BASELINE: ("pvt_v2_b2", 448, 2, 10, {}),
    "reference: SINet-V2's Res2Net-50, 352 px": ("res2net50_26w_4s", 352, 1, 10, {}),
    "reference: BiRefNet's Swin-L, 1024 px": (
        "swin_large_patch4_window12_384",
        1024,
        1,
        1,
        {"img_size": 1024},
    ),
}
TASKS = {  # CLI arguments, predictor expression, Python function
    "segment standard": ("segment", "Segmenter({device})", "segment_folder"),
    "segment fast": ("segment --quality fast", "Segmenter(quality='fast', {device})", "segment_folder"),
    "segment best": ("segment --quality best", "Segmenter(quality='best', {device})", "segment_folder"),
    "segment bfser": ("segment --model bfser", "Segmenter('bfser', {device})", "segment_folder"),
    "segment dafnet": ("segment --model dafnet", "Segmenter('dafnet', {device})", "segment_folder"),
    "depth lite": ("depth --model lite", "DepthEstimator('lite', {device})", "depth_folder"),
    "infrared": ("infrared", "InfraredEstimator({device})", "infrared_folder"),
    "polarization": ("polarization", "", "polarization_folder"),
}
BACKBONE_SCRIPT = """
import time, timm, torch
model = timm.create_model({name!r}, num_classes=0, **{options}).eval().to({device!r})
images = torch.rand(1 if {device!r} == "cpu" else 8, 3, {input_size}, {input_size}, device={device!r})
with torch.inference_mode():
    model(images).sum().item()
    start = time.perf_counter()
    for _ in range({pass_count}):
        model(images).sum().item()
print((time.perf_counter() - start) / {pass_count} / len(images))
"""
PYTHON_API_SCRIPT = """
import time, cos_cli
from cos_cli.inference.map_folder import depth_folder, infrared_folder
from cos_cli.inference.polarization_folder import polarization_folder
from cos_cli.inference.segment_folder import segment_folder
model = {model}
start = time.perf_counter()
assert not {function}([{source!r}], {output!r}, **model).failed
print(time.perf_counter() - start)
"""
INPUT_SCRIPT = """
import sys, pathlib, cv2
directory, image_paths = pathlib.Path(sys.argv[1]), sys.argv[2:]
for name in ("small", "large", "small-raw", "large-raw"):
    (directory / name).mkdir()
for index, path in enumerate(image_paths):
    (directory / "small" / f"{index}{pathlib.Path(path).suffix}").symlink_to(path)
    if index < 4:
        small = cv2.imread(path)
        large = cv2.resize(small, (6000, 4000), interpolation=cv2.INTER_CUBIC)
        large = cv2.add(large, cv2.randu(large.copy(), (0,) * 3, (8,) * 3))  # noise increases the JPEG size
        cv2.imwrite(str(directory / "large" / f"{index}.jpg"), large, [cv2.IMWRITE_JPEG_QUALITY, 92])
        cv2.imwrite(str(directory / "small-raw" / f"{index}.png"), cv2.resize(small, (800, 600))[..., 1])
        cv2.imwrite(str(directory / "large-raw" / f"{index}.png"), large[..., 1])
"""


def create_symlink_directory(source_directory: Path, image_count: int) -> Path:
    """Return a directory of `image_count` symlinks that cycle through the files in `source_directory`."""
    directory, files = (
        source_directory.with_name(f"{source_directory.name}-{image_count}"),
        sorted(source_directory.iterdir()),
    )
    if not directory.exists():
        directory.mkdir()
        for index in range(image_count):
            target = files[index % len(files)]
            (directory / f"image{index:05}x{target.suffix}").symlink_to(target)
    return directory


def time_task(task: str, interface: str, source: Path, device: str) -> tuple[float, float]:
    """Return the seconds and peak megabytes of `task` on `source`. `interface` is "command" or "Python"."""
    command, model, function = TASKS[task]
    with tempfile.TemporaryDirectory() as output_directory:
        if interface == "command":
            options = ["--device", device] if model else []
            measurement = time_process(
                "-m", "cos_cli", *command.split(), source, "-o", output_directory, *options
            )
            return measurement.seconds, measurement.peak_megabytes
        keyword = "segmenter" if function == "segment_folder" else "estimator"
        model = f"dict({keyword}=cos_cli.{model.format(device=f'device={device!r}')})" if model else "{}"
        measurement = time_process(
            "-c",
            PYTHON_API_SCRIPT.format(
                model=model, function=function, source=str(source), output=output_directory
            ),
        )
        return float(measurement.output), measurement.peak_megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--images",
        type=Path,
        default=BENCHMARK_DIRECTORY.parent / "examples",
        help="a directory of JPEG images",
    )
    parser.add_argument("--data", type=Path, help="the DATA argument of benchmarks/evaluate.py")
    parser.add_argument("--count", type=int, default=240, help="the number of small images")
    parser.add_argument("--large-count", type=int, default=200, help="the number of 24-megapixel images")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="*", default=[""], help="substrings of the row labels to measure")
    arguments = parser.parse_args()

    print("| Task | Seconds | Images/s | Speedup over baseline | Peak memory, MB |\n|---|---|---|---|---|")
    baseline_seconds = 0.0

    def is_selected(label: str) -> bool:
        return any(word in label for word in arguments.only)

    def print_row(label: str, seconds: float, image_count: int, peak_megabytes: float) -> None:
        throughput = image_count / seconds
        speedup = throughput * baseline_seconds
        print(
            f"| {label} | {seconds:.2f} | {throughput:.2f} | {speedup:.2f} | {peak_megabytes:,.0f} |",
            flush=True,
        )

    for label, (name, input_size, encoder_count, pass_count, options) in REFERENCE_BACKBONES.items():
        if label == BASELINE or is_selected(label):
            script = BACKBONE_SCRIPT.format(
                name=name,
                input_size=input_size,
                pass_count=pass_count,
                options=options,
                device=arguments.device,
            )
            measurement = time_process("-c", script)
            baseline_seconds = baseline_seconds or encoder_count * float(measurement.output)
            print_row(label, encoder_count * float(measurement.output), 1, measurement.peak_megabytes)

    with tempfile.TemporaryDirectory() as temporary_directory:
        time_process(
            "-c", INPUT_SCRIPT, temporary_directory, *sorted(arguments.images.resolve().glob("*.jpg"))
        )
        time_process(
            "-m",
            "cos_cli",
            "segment",
            create_symlink_directory(Path(temporary_directory, "small"), 1),
            "-o",
            Path(temporary_directory, "warm-up"),
        )
        cases = [("small", 1), ("small", arguments.count), ("large", 1), ("large", arguments.large_count)]
        for task, interface, (size, image_count) in product(TASKS, ("command", "Python"), cases):
            label = f"{task}, {interface}, {image_count} {size}"
            if is_selected(label):
                source = create_symlink_directory(
                    Path(temporary_directory, size + "-raw" * (task == "polarization")), image_count
                )
                seconds, peak_megabytes = time_task(task, interface, source, arguments.device)
                print_row(label, seconds, image_count, peak_megabytes)
    if arguments.data:
        print(
            "\n"
            + time_process(BENCHMARK_DIRECTORY / "evaluate.py", arguments.data, "--cases", "3", "250").output
        )


if __name__ == "__main__":
    main()
