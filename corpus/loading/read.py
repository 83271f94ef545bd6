"""Reading a data set in whichever format it comes."""

from dataclasses import replace
from pathlib import Path

from mirrorlab.corpus.collector import collector_paused
from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.examples import Corpus
from mirrorlab.corpus.formats.classes import read_classes
from mirrorlab.corpus.formats.detect import assign_splits, read_file, read_folder
from mirrorlab.corpus.formats.entries import Annotations, NotCaptions, Uncaptioned
from mirrorlab.corpus.formats.locate import ImageIndex, Tree
from mirrorlab.corpus.io.archives import TAR_SUFFIXES, unpacked
from mirrorlab.corpus.io.folders import is_litter, list_files
from mirrorlab.corpus.loading.image_folders import image_tree, with_packed_images
from mirrorlab.corpus.loading.join import join
from mirrorlab.corpus.loading.notices import announce
from mirrorlab.corpus.options import ReadOptions

__all__ = ["ReadOptions", "read_corpus"]

_DEFAULTS = ReadOptions()
CAPTIONER = "Salesforce/blip-image-captioning-base"


@collector_paused()
def read_corpus(path: Path | str, options: ReadOptions = _DEFAULTS, to_train: bool = False) -> Corpus:
    """A folder, an annotation file or an archive, with the splits that it declares and else all under "train".

    No image is opened: `store.prepare` finds the damaged ones. Data `to_train` on may be class folders.
    """
    path = existing(path)
    if path.suffix.lower() == ".zip" and path.is_file():
        path = unpacked(path)
    if path.is_dir():
        tree = Tree(path, list_files(path))
        images = image_tree(tree, options)
        index = ImageIndex(images)
        files = _for_training(tree, index, options) if to_train else read_folder(tree, index, options)
    else:
        try:
            files = [read_file(path, options)]
        except NotCaptions:
            if path.name.lower().endswith(TAR_SUFFIXES):  # no shard, but perhaps a packed folder
                return read_corpus(unpacked(path), options, to_train)
            raise
        if _holds_its_images(files[0]):
            tree = images = Tree(path.parent, [])
        else:
            tree = Tree(path.parent, list_files(path.parent))
            images = image_tree(tree, options)
        index = ImageIndex(images)
    if not options.pictures and (packed := with_packed_images(tree, files, index)):
        tree = images = packed
        index = ImageIndex(images)
        files = read_folder(tree, index, options) if path.is_dir() else files
    near = tree if path.is_dir() else files_beside(path)
    assign_splits(files, [near] if images is tree else [near, _flickr_lists(images.root)], options)
    doubts = announce(files, options, [] if all(map(_holds_its_images, files)) else ["pictures"])
    return replace(join(files, index, options, whole_folder=path.is_dir() and images is tree), doubts=doubts)


def _for_training(tree: Tree, index: ImageIndex, options: ReadOptions) -> list[Annotations]:
    """Sub-folders' names serve where there are no captions, or where a template asks for them."""
    if options.template is not None and (classes := read_classes(tree, options)):
        return [classes]
    try:
        return read_folder(tree, index, options)
    except Uncaptioned as error:
        if classes := read_classes(tree, options):
            return [classes]
        folder, table = (f'"{place}"' for place in (tree.root, tree.root / "captions.csv"))
        raise InputError(
            f"{error} Or let a pretrained model write them:\n"
            f"  mirrorlab caption {folder} --model {CAPTIONER} --out {table}\n  mirrorlab run {folder}"
        ) from None


def existing(path: Path | str) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return path


def files_beside(path: Path) -> Tree:
    return Tree(path.parent, sorted(other.name for other in path.parent.iterdir() if not is_litter(other.name)))


def _holds_its_images(found: Annotations) -> bool:
    return not any(isinstance(entry.image, str) for entry in found.entries)


def _flickr_lists(images: Path) -> Tree:
    """Flickr8k-CN has no splits of its own; Flickr8k's lie with or next to the images."""
    for folder in (images, images / "Flickr8k_text", images / ".." / "Flickr8k_text", images / ".."):
        if names := sorted(path.name for path in folder.glob("Flickr_8k.*Images.txt")):
            return Tree(folder, names)
    return Tree(images, [])
