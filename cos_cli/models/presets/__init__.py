"""Presets: a model and its training configuration, as TOML. `base = "name"` extends another preset."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from cos_cli.errors import CosError
from cos_cli.models.config import ModelConfig, StrictConfig
from cos_cli.models.recipe import TrainingConfig
from cos_cli.models.registry import import_source

type ConfigDict = dict[str, Any]

PRESET_DIRECTORY = Path(__file__).parent


class Preset(StrictConfig, frozen=True):
    name: str
    model: ModelConfig
    training: TrainingConfig = TrainingConfig()


def list_preset_names() -> list[str]:
    return sorted(path.stem for path in PRESET_DIRECTORY.glob("*.toml"))


def load_preset(name_or_path: str | Path, overrides: ConfigDict | None = None) -> Preset:
    """Load a built-in preset or a TOML file, and merge `overrides` into it."""
    config = merge_config(read_preset_config(name_or_path), overrides or {})
    return build_preset({"name": Path(name_or_path).stem, **config})


def build_preset(config: ConfigDict) -> Preset:
    try:
        return msgspec.convert(config, Preset)
    except msgspec.ValidationError as error:
        raise CosError(f"The preset {config['name']} is not valid: {error}.") from error


def merge_config(base: ConfigDict, overrides: ConfigDict) -> ConfigDict:
    """Merge tables recursively. A table of another `kind` replaces its base, and `false` removes a module."""
    merged = dict(base)
    for key, value in overrides.items():
        base_value = merged.get(key)
        is_module = (
            key in merged and isinstance(base_value, dict | None) and key not in ("training", "augmentation")
        )
        if is_module and value is False:
            del merged[key]
        elif isinstance(base_value, dict) and isinstance(value, dict):
            has_same_type = value.get("kind") in (None, base_value.get("kind"))
            merged[key] = merge_config(base_value, value) if has_same_type else value
        else:
            merged[key] = value
    return merged


def read_preset_config(
    name_or_path: str | Path, builtin_config: ConfigDict | None = None, child_paths: tuple[Path, ...] = ()
) -> ConfigDict:
    """Return a preset's tables, merged into those of its bases, and import the sources in its `imports`.

    Args:
        name_or_path: A built-in name, or a path relative to the last of `child_paths`.
        builtin_config: If set, it replaces every built-in preset.
        child_paths: The files that extend this preset, for cycle detection.
    """
    if str(name_or_path) in list_preset_names():
        if builtin_config:
            return builtin_config
        path = PRESET_DIRECTORY / f"{name_or_path}.toml"
    else:
        path = (child_paths[-1].parent / name_or_path if child_paths else Path(name_or_path)).resolve()
    if not path.is_file():
        names = ", ".join(list_preset_names())
        raise CosError(f"There is no preset {name_or_path}. Specify a TOML file, or one of {names}.")
    if path in child_paths:
        raise CosError(f"The preset {path} extends itself through `base`.")
    try:
        config = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise CosError(f"{path} is not valid TOML: {error}.") from error
    sources = config.pop("imports", [])
    if not (isinstance(sources, list) and all(isinstance(source, str) for source in sources)):
        raise CosError(
            f"`imports` in {path} must be a list of Python files or module names, not {sources!r}."
        )
    for source in sources:
        import_source(source, path.parent)
    if "base" not in config:
        return config
    return merge_config(
        read_preset_config(str(config.pop("base")), builtin_config, (*child_paths, path)), config
    )
