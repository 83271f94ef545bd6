import gzip
import json
import shutil
from collections import defaultdict

import pytest

from mirrorlab.eval.captions.resources import toolkit_folder


@pytest.fixture
def references():
    return {
        1: ["A brown dog runs on the grass.", "A dog is running outside.", "The brown dog plays in a field."],
        2: ["A cat sleeps on a red sofa.", "A grey cat is lying on the couch.", "The cat naps indoors."],
        3: ["Two birds sit on a wire.", "A bird and its mate on a cable.", "Small birds perch above the street."],
    }


@pytest.fixture
def candidates():
    return {1: "a dog runs on the grass", 2: "a cat on a couch", 3: "two birds on a branch"}


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def results_file(save, candidates):
    return save("results.json", [{"image_id": name, "caption": text} for name, text in candidates.items()])


@pytest.fixture
def references_file(save, references):
    images = [{"id": name, "file_name": f"photo-{'xabc'[name]}.jpg"} for name in references]
    notes = [{"image_id": name, "caption": text} for name, group in references.items() for text in group]
    return save("references.json", {"images": images, "annotations": notes})


@pytest.fixture
def scored(cli):
    """The scores that `mirrorlab score captions --json` prints."""

    def call(*arguments):
        outcome = cli("score", "captions", *arguments, "--json")
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out)["scores"]

    return call


@pytest.fixture
def small_language(save, tmp_path):
    """A METEOR folder of a few words."""
    save("meteor/function/english.words", "a\nthe\non\n")
    save("meteor/nonbreaking/english.prefixes", "vs\n")
    save("meteor/synonym/english.synsets", "sofa\n1 2\ncouch\n2\nchild\n3\nkid\n3\n")
    save("meteor/synonym/english.exceptions", "child\nchildren\n")
    save("meteor/data/paraphrase-en.gz", gzip.compress(b"0.5\nnext to\nbeside\n0.5\na lot of\nmany"))
    return tmp_path / "meteor"


@pytest.fixture
def no_toolkit(monkeypatch):
    monkeypatch.setattr("mirrorlab.eval.captions.resources.find_spec", lambda name: None)


@pytest.fixture(scope="session")
def toolkit():
    if toolkit_folder("meteor") is None:
        pytest.skip("needs pycocoevalcap")


@pytest.fixture(scope="session")
def java(toolkit):
    if shutil.which("java") is None:
        pytest.skip("needs Java to run pycocoevalcap")


@pytest.fixture(scope="session")
def coco_sample(real_data):
    """The COCO toolkit's sample results, and their references."""
    results = json.loads((real_data / "scoring/captions_val2014_fakecap_results.json").read_bytes())
    groups = defaultdict(list)
    for note in json.loads((real_data / "scoring/captions_val2014_1000.json").read_bytes())["annotations"]:
        groups[note["image_id"]].append(note["caption"])
    return {entry["image_id"]: entry["caption"] for entry in results}, dict(groups)


@pytest.fixture(scope="session")
def flickr_sample(real_data):
    """For 1,000 images of Flickr8k, the first caption and the other four."""
    groups = defaultdict(list)
    for line in (real_data / "flickr8k/Flickr8k_text/Flickr8k.token.txt").read_text("utf-8").splitlines()[:5000]:
        key, caption = line.split("\t")
        groups[key.partition("#")[0]].append(caption)
    return {name: group[0] for name, group in groups.items()}, {name: group[1:] for name, group in groups.items()}
