import io
import json

import pytest
from PIL import Image


@pytest.fixture
def png():
    """An image whose red value tells which one it is."""

    def encode(shade):
        file = io.BytesIO()
        Image.new("RGB", (4, 4), (shade, 0, 0)).save(file, "PNG")
        return file.getvalue()

    return encode


@pytest.fixture
def data(tmp_path, png):
    """Fills a folder. A number stands for an image of that shade; lists and dictionaries become JSON."""

    def fill(files):
        folder = tmp_path / "data"
        for name, content in files.items():
            if isinstance(content, int):
                content = png(content)
            elif name.endswith(".jsonl"):
                content = "".join(json.dumps(row) + "\n" for row in content)
            elif isinstance(content, list | dict):
                content = json.dumps(content)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder

    return fill


@pytest.fixture
def pairs():
    """Reads a data set, and gives its captions by the shade of the image that they were joined with."""
    from mirrorlab.corpus.loading.read import read_corpus
    from mirrorlab.corpus.options import ReadOptions

    def read(path, **options):
        splits = read_corpus(path, ReadOptions(**options)).splits
        return {e.image.open().getpixel((0, 0))[0]: list(e.captions) for part in splits.values() for e in part}

    return read
