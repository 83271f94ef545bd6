"""Images in one sub-folder for each class, whose captions are made from the folders' names."""

import re

from mirrorlab.corpus.errors import InputError, some_quoted
from mirrorlab.corpus.formats.entries import Annotations, Entry
from mirrorlab.corpus.formats.locate import IMAGE_FOLDER, Tree
from mirrorlab.corpus.io.folders import split_named
from mirrorlab.corpus.io.images import is_image_name
from mirrorlab.corpus.options import ReadOptions

TEMPLATE = "a photo of {}"
_NUMBER_FIRST = re.compile(r"n?\d+[._ -]+(?=[^\W\d_])")  # 001.Black_footed_Albatross, n02085620-Chihuahua
_NO_NAME = re.compile(r"(?i)[\W\d_]*|\d{3}\w{5}|(?:n|class|label|batch|part|folder|set)[\W_]*\d+")


def _class_of(image: str) -> str | None:
    """The nearest folder that names neither a split nor images as such."""
    folders = reversed(image.split("/")[:-1])
    return next((name for name in folders if not (split_named(name) or IMAGE_FOLDER.fullmatch(name))), None)


def _words(folder: str) -> str:
    number = _NUMBER_FIRST.match(folder)
    return " ".join(folder[number.end() if number else 0 :].replace("_", " ").split())


def read_classes(tree: Tree, options: ReadOptions) -> Annotations | None:
    """None unless the images lie in at least two folders that are named in words. A given template insists."""
    classes = {name: folder for name in filter(is_image_name, tree.files) if (folder := _class_of(name))}
    folders = sorted(set(classes.values()))
    if options.template is None and (len(folders) < 2 or any(map(_NO_NAME.fullmatch, folders))):
        return None
    if len(folders) < 2:
        raise InputError(f"data.template needs images in at least two sub-folders of {tree.root}, one for each class.")
    template = options.template or TEMPLATE
    found = Annotations("class-folders", tree.root, used={"template"})
    for name, folder in classes.items():
        found.entries.append(entry := Entry(name.rpartition(".")[0], name, label=folder))
        found.add_captions(entry, [template.replace("{}", _words(folder))])
    found.taken = (
        f"captions are made from the names of {len(folders):,} sub-folders, such as "
        f'{some_quoted(found.entries[0].captions)}; --set "data.template=a {{}} in bloom" words them otherwise'
    )
    return found
