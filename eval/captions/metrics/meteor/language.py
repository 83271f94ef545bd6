"""METEOR's English data, read from its jar or from a folder. None of it is part of mirrorlab."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mirrorlab.common.errors import InputError
from mirrorlab.common.files import key_of
from mirrorlab.eval.captions.metrics.meteor.paraphrases import Paraphrases, load_paraphrases
from mirrorlab.eval.captions.metrics.wordnet import WordNet

_LISTS = ("function/english.words", "nonbreaking/english.prefixes")
_SYNONYMS = ("synonym/english.synsets", "synonym/english.exceptions")


@dataclass(frozen=True)
class Language:
    """Whatever is absent is left out of the metric."""

    english: bool = True
    function_words: frozenset[str] = frozenset()
    abbreviations: Mapping[str, bool] = field(default_factory=dict)
    wordnet: WordNet | None = None
    paraphrases: Paraphrases | None = None
    key: str = "none"

    @property
    def stages(self) -> list[str]:
        present = {"exact": True, "stem": self.english, "synonym": self.wordnet, "paraphrase": self.paraphrases}
        return [stage for stage, there in present.items() if there]

    @property
    def metric_name(self) -> str:
        """Only the whole of METEOR 1.5 is called `meteor`."""
        if len(self.stages) < 4:
            return "_".join(["meteor", *self.stages])
        return "meteor" if self.function_words and self.abbreviations else "meteor_no_word_lists"


def _text(folder: Path, name: str) -> str:
    """A resource from the unpacked release or from the jar; empty if neither has it."""
    for root in (folder, folder / "resources"):
        if (root / name).is_file():
            return (root / name).read_text(encoding="utf-8-sig")
    if (folder / "meteor-1.5.jar").is_file():
        with zipfile.ZipFile(folder / "meteor-1.5.jar") as jar:
            if name in jar.namelist():
                return jar.read(name).decode("utf-8")
    return ""


def load_wordnet(folder: Path) -> WordNet | None:
    synsets, exceptions = (_text(folder, name) for name in _SYNONYMS)
    return WordNet.from_meteor(synsets, exceptions) if synsets and exceptions else None


def load_language(folder: Path) -> Language:
    """`folder` is laid out like the METEOR 1.5 release, or like pycocoevalcap's `meteor` folder."""
    try:
        function_words, prefixes = (_text(folder, name) for name in _LISTS)
        wordnet = load_wordnet(folder)
    except (zipfile.BadZipFile, ValueError) as error:
        raise InputError(f"The METEOR data in {folder} is damaged: {error}.") from error
    tables = [path for path in (folder / "data/paraphrase-en.gz", folder / "paraphrase-en.gz") if path.is_file()]
    if not (function_words or wordnet or tables):
        raise InputError(f"{folder} holds no METEOR data: expected meteor-1.5.jar and data/paraphrase-en.gz.")
    paraphrases = load_paraphrases(tables[0]) if tables else None
    entries = [line.split() for line in prefixes.splitlines() if line.strip() and not line.startswith("#")]
    abbreviations = {entry[0]: "#NUMERIC_ONLY#" in entry for entry in entries}
    key = key_of(function_words.split(), abbreviations, paraphrases and paraphrases.digest.tolist())
    return Language(True, frozenset(function_words.split()), abbreviations, wordnet, paraphrases, key)
