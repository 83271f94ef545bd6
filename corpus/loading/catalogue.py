"""The public data sets that `mirrorlab data get` knows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Archive:
    """`keep` matches the members to unpack, and `gives` must be among them. `checksum` is "algorithm:hex"."""

    name: str
    urls: tuple[str, ...]
    gives: str
    keep: str
    size: int | None = None
    checksum: str | None = None
    page: str | None = None  # where a browser can fetch it, if not at the first address


@dataclass(frozen=True)
class DataSet:
    title: str
    credit: str
    terms: str
    archives: tuple[Archive, ...]


def _drive(name: str, identifier: str, gives: str, keep: str, key: str = "") -> Archive:
    """The caption archives are on Google Drive, with no published size or checksum."""
    query = f"id={identifier}" + (f"&resourcekey={key}" if key else "")
    url = f"https://drive.usercontent.google.com/download?{query}&export=download&confirm=t"
    return Archive(name, (url,), gives, keep, page=f"https://drive.google.com/open?{query}")


def _flickr(name: str, gives: str, keep: str, size: int, md5: str) -> Archive:
    """The authors' address first, then a widely used copy."""
    places = (
        "http://nlp.cs.illinois.edu/HockenmaierGroup/Framing_Image_Description/",
        "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k/",
    )
    return Archive(name, tuple(place + name for place in places), gives, keep, size, f"md5:{md5}")


def _coco(path: str, gives: str, size: int, sha256: str) -> Archive:
    """Sizes and checksums are those that TensorFlow Datasets records."""
    url = f"http://images.cocodataset.org/{path}"
    return Archive(path.partition("/")[2], (url,), gives, f"{gives}/.*", size, f"sha256:{sha256}")


_RESEARCH = "The images belong to their photographers. Treat the set as for research use, and cite its authors."

CATALOGUE = {
    "flowers": DataSet(
        "Oxford-102 flowers: 8,189 images, ten captions each",
        "Nilsback and Zisserman 2008; captions by Reed, Akata, Lee and Schiele 2016",
        _RESEARCH,
        (
            _drive(
                "cvpr2016_flowers.tar.gz",
                "0B0ywwgffWnLLcms2WWJQRFNSWXM",
                "text_c10",
                r"(.*/)?(text_c10/.*|\w+classes)\.txt",
                "0-Av8zFbeDDvNcF1sSjDR32w",
            ),
            Archive(
                "102flowers.tgz",
                ("https://www.robots.ox.ac.uk/~vgg/data/flowers/102/102flowers.tgz",),
                "jpg",
                "jpg/.*",
                344_862_509,
                "md5:52808999861908f626f3c1f4e79d11fa",
            ),
        ),
    ),
    "cub": DataSet(
        "CUB-200-2011 birds: 11,788 images, ten captions each",
        "Wah et al. 2011; captions by Reed et al. 2016, as packed for AttnGAN",
        _RESEARCH,
        (
            _drive("birds.zip", "1O_LtUP9sch09QH3s_EBAgLEctBQ5JBSJ", "train", r"(?!.*(example_|embeddings)).*"),
            Archive(
                "CUB_200_2011.tgz",
                ("https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",),
                "CUB_200_2011",
                "CUB_200_2011/.*",
                1_150_585_339,
                "md5:97eceeb196236b17998738112f37df78",
            ),
        ),
    ),
    "flickr8k": DataSet(
        "Flickr8k: 8,091 images, five captions each",
        "Hodosh, Young and Hockenmaier 2013",
        _RESEARCH,
        (
            _flickr("Flickr8k_text.zip", "Flickr8k.token.txt", ".*", 2_340_801, "bf6c1abcb8e4a833b7f922104de18627"),
            _flickr(
                "Flickr8k_Dataset.zip", "Flicker8k_Dataset", ".*", 1_115_419_746, "f18a1e2920de5bd84dae7cf08ec78978"
            ),
        ),
    ),
    "coco": DataSet(
        "COCO 2014, training and validation images, five captions each",
        "Lin et al. 2014; Chen et al. 2015",
        "Each image has its own Flickr licence, named in the annotations. See the terms at cocodataset.org.",
        (
            _coco(
                "annotations/annotations_trainval2014.zip",
                "annotations",
                252_872_794,
                "031296bbc80c45a1d1f76bf9a90ead27e94e99ec629208449507a4917a3bf009",
            ),
            _coco(
                "zips/val2014.zip",
                "val2014",
                6_645_013_297,
                "fe9be816052049c34717e077d9e34aa60814a55679f804cd043e3cbee3b9fde0",
            ),
            _coco(
                "zips/train2014.zip",
                "train2014",
                13_510_573_713,
                "ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775",
            ),
        ),
    ),
}
