import csv
import io
import json
import pickle
import tarfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.options import ReadOptions


def png(shade):
    file = io.BytesIO()
    Image.new("RGB", (4, 4), (shade, 0, 0)).save(file, "PNG")
    return file.getvalue()


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())


def pictures(folder, shades):
    for shade in shades:
        put(folder / "images" / f"{shade:03}.png", png(shade))


def by_shade(corpus):
    """Captions by the pixels of the image that they were joined with."""
    return {e.image.open().getpixel((0, 0))[0]: list(e.captions) for part in corpus.splits.values() for e in part}


def write(kind, folder, data):
    rows = [(f"{shade:03}.png", caption) for shade, captions in data.items() for caption in captions]
    if kind not in ("parquet", "shard"):
        pictures(folder, data)
    if kind in (",", ";", "\t", "|"):
        text = io.StringIO()
        csv.writer(text, delimiter=kind).writerows([("Image", "Caption"), *rows])
        put(folder / "captions.txt", text.getvalue())
    elif kind == "tokens":
        put(folder / "captions.token", "".join(f"{name}#{n}\t{text}\n" for n, (name, text) in enumerate(rows)))
    elif kind == "jsonl":
        put(folder / "metadata.jsonl", "\n".join(json.dumps({"file_name": f"images/{a}", "text": b}) for a, b in rows))
    elif kind == "coco":
        images = [{"id": shade, "file_name": f"{shade:03}.png"} for shade in data]
        notes = [{"image_id": int(name[:3]), "caption": text} for name, text in rows]
        put(folder / "annotations" / "captions.json", json.dumps({"images": images, "annotations": notes}))
    elif kind == "karpathy":
        images = [
            {"filename": f"{shade:03}.png", "split": "restval", "sentences": [{"raw": text} for text in captions]}
            for shade, captions in data.items()
        ]
        put(folder / "dataset.json", json.dumps({"images": images}))
    elif kind == "xlsx":
        book = openpyxl.Workbook()
        for row in [("My images",), (), ("file name", "description"), *rows]:
            book.active.append(row)
        book.save(folder / "captions.xlsx")
    elif kind == "parquet":
        table = [{"image": {"bytes": png(int(name[:3])), "path": name}, "text": text} for name, text in rows]
        pq.write_table(pa.Table.from_pylist(table), folder / "part-0.parquet")
    elif kind == "shard":
        with tarfile.open(folder / "0.tar", "w") as archive:
            for shade, captions in data.items():
                for suffix, body in (("png", png(shade)), ("txt", "\n".join(captions).encode())):
                    member = tarfile.TarInfo(f"{shade}.{suffix}")
                    member.size = len(body)
                    archive.addfile(member, io.BytesIO(body))
    else:
        for shade, captions in data.items():
            put(folder / ("images" if kind == "beside" else "text") / f"{shade:03}.txt", "\n".join(captions))
        if kind == "attngan":
            put(folder / "train" / "filenames.pickle", pickle.dumps([f"{shade:03}" for shade in data], 0))
            put(folder / "train" / "class_info.pickle", pickle.dumps(np.arange(len(data)), 2))


WORDS = st.sampled_from(["dog", "café", "红色的鸟", 'a "big" one', "red, green", "x; y | z", "it's", "собака"])
CAPTIONS = st.lists(st.lists(WORDS, min_size=1, max_size=4).map(" ".join), min_size=1, max_size=3)
KINDS = [",", ";", "\t", "|", "tokens", "jsonl", "coco", "karpathy", "xlsx", "parquet", "shard", "beside", "attngan"]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(data=st.dictionaries(st.integers(0, 255), CAPTIONS, min_size=1, max_size=4))
def test_every_format_gives_back_what_was_written(tmp_path_factory, kind, data):
    folder = tmp_path_factory.mktemp("data")
    write(kind, folder, data)
    put(folder / "__MACOSX" / "._001.png", b"litter")
    corpus = read_corpus(folder, ReadOptions(one_caption=False))  # three single words could be tags
    assert (by_shade(corpus), corpus.problems) == (data, ())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "image,caption\n001.png,a café, at night\n002.png,a dog\n",
        "Export\r\rIMAGE;CAPTION\r;\rimages\\001.PNG;a café, at night\rC:\\old\\images\\002.png;a dog",
        "id\ttext\r\n001\ta café, at night\r\n002\ta dog\r\n",
        "id\ttext\n1\ta café, at night\n2\ta dog\n",
        '001.png,"a café, at night"\n002.png,a dog\n',
        "001.png a café, at night\n002.png a dog\n",
        "image_name| comment_number| comment\n001.png| 0| a café, at night\n002.png| 4   a dog\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text, encoding):
    pictures(tmp_path, [1, 2])
    put(tmp_path / "captions.csv", text.encode(encoding))
    options = ReadOptions(encoding=None if encoding.startswith("utf") else encoding)
    assert by_shade(read_corpus(tmp_path, options)) == {1: ["a café, at night"], 2: ["a dog"]}


def test_stray_quotation_marks_swallow_no_rows(tmp_path):
    pictures(tmp_path, [1, 2, 3])
    put(tmp_path / "c.csv", 'image,caption\n001.png,"a cat\n002.png,a dog\n003.png,a nail of 3"\n')
    assert by_shade(read_corpus(tmp_path)) == {1: ['"a cat'], 2: ["a dog"], 3: ['a nail of 3"']}


def test_a_missing_image_does_not_borrow_its_namesake(tmp_path):
    put(tmp_path / "dogs" / "1.png", png(1))
    put(tmp_path / "c.csv", "image,caption\ncats/1.png,a cat\ndogs/1.png,a dog\n")
    corpus = read_corpus(tmp_path)
    assert by_shade(corpus) == {1: ["a dog"]}
    assert "cats/1.png" in corpus.problems[0]


def test_two_possible_caption_columns_need_an_option(tmp_path):
    pictures(tmp_path, [1])
    put(tmp_path / "c.csv", "image,english,german\n001.png,a dog,ein Hund\n")
    with pytest.raises(InputError, match="caption_column"):
        read_corpus(tmp_path)
    assert by_shade(read_corpus(tmp_path, ReadOptions(caption_column="german"))) == {1: ["ein Hund"]}


def test_celeba_attributes_become_captions(tmp_path):
    pictures(tmp_path, [1, 2])
    put(tmp_path / "list_attr_celeba.txt", "2\nBlond_Hair Male Smiling\n001.png  1 -1  1\n002.png -1  1 -1\n")
    put(tmp_path / "list_eval_partition.txt", "001.png 0\n002.png 2\n")
    corpus = read_corpus(tmp_path)
    assert by_shade(corpus) == {1: ["a smiling woman with blond hair"], 2: ["a man"]}
    assert list(corpus.splits) == ["train", "test"]


def test_python_2_array_pickle_and_replacement_characters(tmp_path):
    write("attngan", tmp_path, {1: ["a café\ufffd\ufffdbird"]})
    put(
        tmp_path / "train" / "class_info.pickle",
        b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR(I1\n(I1\ntcnumpy\ndtype\n"
        b"(S'u1'\nI0\nI1\ntR(I3\nS'|'\nNNNI-1\nI-1\nI0\ntbI00\nS'\\xc8'\ntb.",
    )
    (example,) = read_corpus(tmp_path).splits["train"]
    assert (example.label, example.captions) == ("200", ("a café bird",))


def test_a_damaged_validation_file_stops_the_reading(tmp_path):
    write("coco", tmp_path, {1: ["a dog"]})
    put(tmp_path / "annotations" / "captions_val.json", '{"images": [')
    with pytest.raises(InputError, match="captions_val"):
        read_corpus(tmp_path)


def test_an_overlong_caption_is_named(tmp_path):
    write("beside", tmp_path, {1: ["a dog", "word " * 3000]})
    corpus = read_corpus(tmp_path)
    assert by_shade(corpus) == {1: ["a dog"]}
    assert "limit of 10,000" in corpus.problems[0]


@pytest.mark.parametrize(
    ("name", "sizes", "captions", "problems"),
    [
        ("flowers", [7034, 1155], 81_890, 13),  # thirteen lines are just "{}"
        ("flickr8k", [6000, 1000, 1000], 40_460 - 5, 1),
        ("formats/flickr8k_cn", [6000, 1000, 1000], 40_455, 0),
        ("coco", [80, 79], 795, 0),
        ("cub", [36, 24], 600, 8855 + 2933 - 60),
    ],
)
def test_real_data(real_data, name, sizes, captions, problems):
    options = ReadOptions(pictures=str(real_data / "flickr8k") if name.endswith("_cn") else None)
    corpus = read_corpus(real_data / name, options)
    assert [len(part) for part in corpus.splits.values()] == sizes
    assert sum(len(e.captions) for part in (*corpus.splits.values(), corpus.unlisted) for e in part) == captions
    assert len(corpus.problems) == problems


def test_a_stray_zero_byte_and_loosely_typed_splits(tmp_path):
    pictures(tmp_path, [1, 2])
    put(tmp_path / "c.csv", "image,caption,split\n001.png,a\x00dog,Train.\n002.png,a cat,ｔｅｓｔ\n")
    corpus = read_corpus(tmp_path)
    assert (by_shade(corpus), list(corpus.splits)) == ({1: ["a dog"], 2: ["a cat"]}, ["train", "test"])
