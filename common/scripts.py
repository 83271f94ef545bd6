"""Runs a Python file that the user named with --plugin. Nothing that a run stores can cause that."""

import importlib.util
import sys
from pathlib import Path

from mirrorlab.common.errors import InputError
from mirrorlab.common.files import key_of


def load_plugin(path: Path) -> None:
    """As under `python FILE`, it can import the modules beside it, and its own errors keep their traceback."""
    name = f"mirrorlab_plugin_{key_of(str(path.resolve()))}"
    spec = importlib.util.spec_from_file_location(name, path) if path.is_file() and path.suffix == ".py" else None
    if spec is None or spec.loader is None:
        raise InputError(f"The plugin {path} is not a Python file." if path.exists() else f"{path} does not exist.")
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
