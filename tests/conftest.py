"""Fixtures and settings for all tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The directory of the research datasets, which are not in the repository."""
    directory = os.environ.get("COS_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("COS_TEST_DATA does not name the research datasets")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def cos():
    """A function that runs the `cos` command in a subprocess."""

    def run_command(*arguments, cwd=None, env=None):
        return subprocess.run(
            [sys.executable, "-m", "cos_cli", *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=900,
        )

    return run_command


@pytest.fixture(scope="session", autouse=True)
def isolated_state_directory(tmp_path_factory):
    """Redirect the digests of output files away from the user's state directory."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
