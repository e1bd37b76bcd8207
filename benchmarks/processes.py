"""Measure the run time and peak memory of a Python subprocess. Requires Linux or macOS."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(order=True)
class ProcessMeasurement:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    output: str = field(compare=False)


def time_process(*arguments: str | Path, cwd: Path | str | None = None) -> ProcessMeasurement:
    """Run the Python interpreter with `arguments` in `cwd`, and return its resource usage and stdout.

    A subprocess inherits the peak memory of its parent, so the caller should not import large packages.
    """
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as stderr_file:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], cwd=cwd, stdout=output, stderr=stderr_file)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        stderr_file.seek(0)
        if process.returncode:
            sys.exit(f"The subprocess exited with status {process.returncode}:\n{stderr_file.read()}")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return ProcessMeasurement(seconds, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6, output.read())
