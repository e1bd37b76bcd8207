"""The model names that commands accept. `--help` imports this module, so it imports nothing heavy."""

from pathlib import Path

SEGMENTATION_MODELS = ("multicos", "bfser", "dafnet")
DEFAULT_SEGMENTATION_MODEL = "multicos"
AUX_MODELS = ("bfser", "dafnet")  # These accept auxiliary maps.
BUNDLED_DEPTH_MODEL = "lite"
BUNDLED_NAMES = (*SEGMENTATION_MODELS, BUNDLED_DEPTH_MODEL)

MIDAS_REPO_IDS = {
    "midas": "Intel/dpt-beit-base-384",
    "midas-small": "Intel/dpt-swinv2-tiny-256",
    "midas-large": "Intel/dpt-beit-large-512",
}
DEFAULT_DEPTH_MODEL = "midas"

DEFAULT_DOWNLOADS = (*BUNDLED_NAMES, DEFAULT_DEPTH_MODEL)

# The SHA-256 of `model.safetensors` at the commits of the encoders that the built-in presets use.
ENCODER_SHA256 = {
    # facebook/dinov2-small
    "ed25f3a31f01632728cabb09d1542f84ab7b0056": (
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
    ),
    # facebook/dinov2-base
    "f9e44c814b77203eaa57a6bdbbd535f21ede1415": (
        "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841"
    ),
    # facebook/dinov2-large
    "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c": (
        "399fba97a95f22c36834418bc69373364a99af3a1153da1c0fb31db567c92e23"
    ),
}


def get_bundled_directory() -> Path:
    """Return the directory of the bundled weights: in this package in a wheel, top-level in a checkout."""
    wheel_directory = Path(__file__).with_name("bundled")
    return wheel_directory if wheel_directory.is_dir() else Path(__file__).parents[2] / "weights"


def get_bundled_path(name: str) -> Path:
    """Return the weight file of `name`, which is in `BUNDLED_NAMES`."""
    return get_bundled_directory() / f"{name}.safetensors"
