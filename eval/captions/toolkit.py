"""Files that come with an installed pycocoevalcap."""

from importlib.util import find_spec
from pathlib import Path


def toolkit_folder(name: str) -> Path | None:
    """A folder of the package, found without running any of its code."""
    spec = find_spec("pycocoevalcap")
    folders = [Path(root) / name for root in (spec.submodule_search_locations if spec else None) or ()]
    return next((folder for folder in folders if folder.is_dir()), None)
