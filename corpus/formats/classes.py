"""Images in one sub-folder for each class, whose captions are made from the folders' names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from mirrorlab.common.errors import InputError, some_quoted
from mirrorlab.corpus.formats.entries import PLAIN_TABLE, Annotations, Entry
from mirrorlab.corpus.formats.locate import IMAGE_FOLDER, Tree
from mirrorlab.corpus.formats.splitfolders import SplitFolders
from mirrorlab.corpus.io.folders import split_of_path
from mirrorlab.corpus.io.images import is_image_name
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.corpus.vocabulary import tokenize

Class = tuple[str, ...]
"""The folders that name it, the outermost first."""

TEMPLATE = "a photo of {}"
_NUMBER_FIRST = re.compile(r"^n?\d+[._ -]+(?=[^\W\d_])")  # 001.Black_footed_Albatross, n02085620-Chihuahua
_IMAGES_LAST = re.compile(r"(?i)(?:^|[\W_]+)(?:images?|imgs?|pictures|pics|photos|jpe?g|png)$")
_NO_NAME = re.compile(r"[\W\d_]*|\d{3}(?:[^\W_]{5}|_[A-Z\d]{4})|(?i:n|class|label|batch|part|folder|set)[\W_]*\d+")


def read_classes(tree: Tree, options: ReadOptions) -> Annotations | None:
    """None unless the images lie in at least two folders that are named in words. A given template insists."""
    images = list(filter(is_image_name, tree.files))
    layout = SplitFolders(images)
    folders = sorted({name.rpartition("/")[0] for name in images})
    classes = {folder: names for folder in folders if (names := _class_of(folder, layout))}
    count = len(set(classes.values()))
    if options.template is None and (count < 2 or any(_NO_NAME.fullmatch(names[-1]) for names in classes.values())):
        return None
    if count < 2:
        raise InputError(f"data.template needs images in at least two sub-folders of {tree.root}, one for each class.")
    depth = _telling_depth(set(classes.values()))
    words = _words(set(classes.values()), depth)
    _refuse_namesakes(tree, {folder: words[names] for folder, names in classes.items()})
    template = options.template or TEMPLATE
    found = Annotations("class-folders", tree.root, used={"template"})
    for name in images:
        if names := classes.get(name.rpartition("/")[0], ()):
            found.entries.append(entry := Entry(name.rpartition(".")[0], name, label="/".join(names[-depth:])))
            found.add_captions(entry, [template.replace("{}", words[names])], options)
    found.taken = (
        f"captions are made from the names of {count:,} sub-folders, such as "
        f'{some_quoted(found.entries[0].captions)}; --set "data.template=a {{}} in bloom" words them otherwise'
    )
    return found


def _class_of(folder: str, layout: SplitFolders) -> Class:
    """Without the folders that name a split or images as such, nor the outer ones that name a batch or a date."""
    names: list[str] = []
    while folder:
        parent, _, name = folder.rpartition("/")
        among_classes = len(layout.inside[parent]) > 1 and _IMAGES_LAST.sub("", name) not in ("", name)
        no_class = folder in layout.splits or (IMAGE_FOLDER.fullmatch(name) and not among_classes)
        if not no_class and not (names and _is_batch(name)):
            names.insert(0, name)
        folder = parent
    return tuple(names)


def _is_batch(name: str) -> bool:
    """As 2023, part_2 and seg_train are."""
    return bool(_NO_NAME.fullmatch(name) or (split_of_path(name, by_name=True) and not name.isalpha()))


def _telling_depth(classes: set[Class]) -> int:
    """How many folders it takes to tell apple/rotten from banana/rotten."""
    folded = {tuple(_key(name) for name in names) for names in classes}
    return next(n for n in range(1, 1 + max(map(len, folded))) if len({names[-n:] for names in folded}) == len(folded))


def _words(classes: set[Class], depth: int) -> dict[Class, str]:
    """A leading number and a last word such as "photos" are dropped, unless a class needs them to stand apart."""
    short = {names: _spaced(*map(_shortened, names[-depth:])) for names in classes}
    whole = {names: _spaced(*names[-depth:]) for names in classes}
    meanings = _grouped((_key(short[names]), _key(whole[names])) for names in classes)
    return {names: short[names] if len(meanings[_key(short[names])]) == 1 else whole[names] for names in classes}


def _refuse_namesakes(tree: Tree, words: Mapping[str, str]) -> None:
    """Folders side by side, such as C and C++, that differ only in what the vocabulary drops."""
    for folders in _grouped(
        (f"{folder.rpartition('/')[0]}/{_key(text)}", folder) for folder, text in words.items()
    ).values():
        if len(folders) > 1 and not any(IMAGE_FOLDER.fullmatch(folder.rpartition("/")[2]) for folder in folders):
            raise InputError(
                f"The folders {some_quoted(sorted(folders))} in {tree.root} would share a caption, since case and "
                f"punctuation do not count. Name each in words of its own, or merge them. {PLAIN_TABLE}"
            )


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for key, value in pairs:
        groups[key].add(value)
    return groups


def _shortened(name: str) -> str:
    return _IMAGES_LAST.sub("", _NUMBER_FIRST.sub("", name)) or name


def _spaced(*names: str) -> str:
    return " ".join(" ".join(names).replace("_", " ").split())


def _key(text: str) -> str:
    """What a model sees of it."""
    return " ".join(tokenize(text))
