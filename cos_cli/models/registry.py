"""The registry of user-defined modules.

A weight file stores only the registered name of a class, so it cannot select code to import.
"""

import hashlib
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from cos_cli.errors import CosError

if TYPE_CHECKING:
    from torch import nn

IMPORTS_VARIABLE = "COS_IMPORTS"

_module_classes: dict[str, type[nn.Module]] = {}


def register_module[T: nn.Module](module_class: type[T]) -> type[T]:
    """Class decorator that makes `module_class` available to presets and weight files by its class name."""
    from torch import nn

    if not (isinstance(module_class, type) and issubclass(module_class, nn.Module)):
        raise CosError(f"register_module requires a subclass of torch.nn.Module, not {module_class!r}.")
    _module_classes[module_class.__name__] = module_class
    return module_class


def get_module_class(name: str) -> type[nn.Module]:
    """Return the class that is registered as `name`, after importing the entries of `IMPORTS_VARIABLE`."""
    for source in filter(None, os.environ.get(IMPORTS_VARIABLE, "").split(os.pathsep)):
        import_source(source, Path.cwd())
    if name not in _module_classes:
        raise CosError(
            f"The model requires the user-defined module {name!r}, which is not registered. If you trust its "
            f"code, set {IMPORTS_VARIABLE} to the Python file that decorates it with @register_module, or "
            "list that file under `imports` in the preset."
        )
    return _module_classes[name]


def import_source(source: str, base_directory: Path) -> None:
    """Import `source` once. It is a dotted module name, or a `.py` file relative to `base_directory`."""
    try:
        if source.endswith(".py"):
            _import_file((base_directory / Path(source).expanduser()).resolve())
        else:
            importlib.import_module(source)
    except Exception as error:  # user code can raise any type
        raise CosError(f"Could not import {source}: {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> None:
    # A name derived from the path cannot shadow an installed module or another file with the same stem.
    name = f"cos_user_{hashlib.sha256(bytes(path)).hexdigest()[:16]}"
    if name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
