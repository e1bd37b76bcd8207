from importlib.metadata import version


def test_version_option_prints_the_installed_version(cos):
    result = cos("--version")
    assert (result.returncode, result.stdout) == (0, f"cos {version('cos-cli')}\n")
