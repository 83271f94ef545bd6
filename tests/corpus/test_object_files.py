"""The files of novel-object captioning, as people save them."""

import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.formats.object_files import read_class_names, read_word_forms


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "file").write_text(text, encoding="utf-8")
        return tmp_path / "file"

    return write


@pytest.mark.parametrize("text", ["/m/01,Dog\n/m/02,Café\n", "Name;Id\nDog;/m/01\nCafé;/m/02\n"])
def test_class_names_are_read_in_either_order(file, text):
    assert read_class_names(file(text)) == {"/m/01": "dog", "/m/02": "café"}


def test_files_without_content_are_refused(file):
    with pytest.raises(InputError, match="no rows of a class id and its name"):
        read_class_names(file("/m/01,\n/m/02,\n"))
    with pytest.raises(InputError, match="no word with its forms"):
        read_word_forms(file("\n"))


def test_forms_of_several_words_are_named(file, caplog):
    assert read_word_forms(file("dog\tdog,dogs\nhot dog\thot dogs\n")) == {"dog": ["dog", "dogs"]}
    assert "'hot dog', 'hot dogs' are left out" in caplog.text
