"""Synonym sets and base forms from WordNet, as METEOR ships them or as WordNet's own files hold them."""

import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

_ENDINGS = (
    *(("s", ""), ("ses", "s"), ("xes", "x"), ("zes", "z"), ("ches", "ch"), ("shes", "sh"), ("men", "man")),
    *(("ies", "y"), ("es", "e"), ("es", ""), ("ed", "e"), ("ed", ""), ("ing", "e"), ("ing", "")),
    *(("er", ""), ("est", ""), ("er", "e"), ("est", "e")),
)
_PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")


class WordNet:
    def __init__(self, synsets: Mapping[str, str], irregular: Iterable[tuple[str, str]]) -> None:
        """`synsets` gives each word's synset numbers between spaces; `irregular` pairs a form with its base."""
        self._synsets = synsets
        self._known: dict[str, set[int]] = {}
        self._bases: dict[str, list[str]] = {}
        for form, base in irregular:
            self._bases.setdefault(form, []).append(base)

    @classmethod
    def from_meteor(cls, synsets: str, exceptions: str) -> "WordNet":
        """Both texts alternate a line with a word and a line with its synsets or its irregular forms."""
        words = synsets.splitlines()
        bases = exceptions.splitlines()
        pairs = zip(bases[::2], bases[1::2], strict=True)
        irregular = [(form, base) for base, forms in pairs for form in forms.split()]
        return cls(dict(zip(words[::2], words[1::2], strict=True)), irregular)

    @classmethod
    def from_dictionary(cls, folder: Path | zipfile.Path) -> "WordNet":
        synsets: dict[str, str] = {}
        irregular = []
        for part in _PARTS_OF_SPEECH:
            for line in (folder / f"index.{part}").read_text(encoding="utf-8").splitlines():
                if not line.startswith(" "):  # the licence is indented
                    word, _, count, *rest = line.split()
                    synsets[word] = " ".join([synsets.get(word, ""), *rest[-int(count) :]])
            for line in (folder / f"{part}.exc").read_text(encoding="utf-8").splitlines():
                form, *bases = line.split()
                irregular += [(form, base) for base in bases]
        return cls(synsets, irregular)

    def _base_forms(self, word: str) -> list[str]:
        if word in self._bases:
            return self._bases[word]
        if len(word) <= 2 or word.endswith("ss"):
            return []
        guesses = (word.removesuffix(ending) + base for ending, base in _ENDINGS if word.endswith(ending))
        return [guess for guess in guesses if guess in self._synsets][:1]

    def synsets(self, word: str) -> set[int]:
        """Those of the word and of its base form."""
        if word not in self._known:
            forms = [word, *self._base_forms(word)]
            self._known[word] = {int(number) for form in forms for number in self._synsets.get(form, "").split()}
        return self._known[word]


def installed_dictionary() -> Path | zipfile.Path | None:
    """WordNet's dictionary folder: $WNSEARCHDIR, a system package's, or NLTK's download."""
    corpora = Path(os.environ.get("NLTK_DATA") or Path("~/nltk_data").expanduser()) / "corpora"
    folders: list[Path | zipfile.Path] = [Path("/usr/share/wordnet"), corpora / "wordnet"]
    if named := os.environ.get("WNSEARCHDIR"):
        folders.insert(0, Path(named))
    if zipfile.is_zipfile(corpora / "wordnet.zip"):
        folders.append(zipfile.Path(corpora / "wordnet.zip", "wordnet/"))
    return next((folder for folder in folders if (folder / "index.noun").is_file()), None)
