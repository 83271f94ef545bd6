"""Which folders are splits. A folder called train may as well hold pictures of trains."""

import re
from collections import defaultdict
from collections.abc import Iterable

from mirrorlab.corpus.io.folders import split_named

_EVERYDAY_WORD = re.compile(r"(?i)(?:train|training|test|testing|valid|dev)(?:[\s_-]*(?:images?|imgs))?")
_NO_CLASS = re.compile(
    r"(?i)(?:images?|imgs?|pictures|pics|photos|jpe?g|png|annotations?|captions?|texts?|labels|masks|data|all|extra"
    r"|unlabell?ed)[\W_\d]*"
)


class SplitFolders:
    """The splits among the folders of these relative paths."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.inside: dict[str, set[str]] = defaultdict(set)  # the names of each folder's sub-folders
        for folder in {path.rpartition("/")[0] for path in paths}:
            while folder:
                folder, _, name = folder.rpartition("/")
                self.inside[folder].add(name)
        self.splits: dict[str, str] = {}  # by the folder's path
        for parent in sorted(self.inside):
            for name in self.inside[parent]:
                if (split := split_named(name)) and self._is_split(parent, name):
                    self.splits[f"{parent}/{name}" if parent else name] = split

    def split_of(self, path: str) -> str | None:
        """That of the nearest such folder above a file."""
        while path := path.rpartition("/")[0]:
            if path in self.splits:
                return self.splits[path]
        return None

    def _is_split(self, parent: str, name: str) -> bool:
        siblings = self.inside[parent] - {name}
        if not _EVERYDAY_WORD.fullmatch(name) or set(map(split_named, siblings)) - {None, split_named(name)}:
            return True
        if self.split_of(f"{parent}/{name}"):
            return False
        classes = {other for other in siblings if not (split_named(other) or _NO_CLASS.fullmatch(other))}
        own = self.inside.get(f"{parent}/{name}" if parent else name, set())
        return not classes or not classes.isdisjoint(own)  # as test/cats is, beside cats and dogs
