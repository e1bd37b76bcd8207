"""Fixtures that run the `cos` command in `tmp_path` with the models of `fakes.py`."""

import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cos_cli.cli import main
from tests.inference import fakes


@pytest.fixture
def start_cli(tmp_path):
    """A function that starts the command in a subprocess. Extra keywords are environment variables."""
    processes = []

    def start_process(*arguments, preexec_fn=None, **environment):
        process = subprocess.Popen(
            [sys.executable, Path(fakes.__file__), *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {name: str(value) for name, value in environment.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=preexec_fn,
        )
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def run_cli(tmp_path, capsys):
    """A function that runs the command in this process, asserts its exit `status` and returns its output."""

    def run_command(*arguments, status=0, **environment):
        capsys.readouterr()
        with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(SystemExit) as exit_info:
            monkeypatch.chdir(tmp_path)
            monkeypatch.setattr(sys, "argv", ["cos", *map(str, arguments)])
            # The command's process-wide settings must not outlive the test.
            for module, name in ((signal, "signal"), (gc, "freeze"), (gc, "set_threshold")):
                monkeypatch.setattr(module, name, lambda *arguments: None)
            for name, module in fakes.FAKE_MODULES.items():
                monkeypatch.setitem(sys.modules, name, module)
            for name, value in environment.items():
                monkeypatch.setenv(name, str(value))
            main()
        output = "".join(capsys.readouterr())
        assert exit_info.value.code == status, output
        return output

    return run_command
