"""The tokenisers that scores can use, and the choice between them."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache

from mirrorlab.corpus.errors import InputError, unknown
from mirrorlab.corpus.io.files import cache_dir
from mirrorlab.eval.captions.tokenizers.ptb import ptb_tokens

Tokenizer = Callable[[str], list[str]]

_HAN_AND_KANA = re.compile("([\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af])")
_WIDE_PUNCTUATION = re.compile("[\u3001-\u3004\u3008-\u3020\u30fb]")
_WORD = re.compile("[A-Za-z]+")


def _plain(caption: str) -> str:
    """Full-width letters and half-width kana in their usual forms, and no East Asian punctuation."""
    return _WIDE_PUNCTUATION.sub(" ", unicodedata.normalize("NFKC", caption))


def character_tokens(caption: str) -> list[str]:
    """Each Chinese character or kana is a token; Latin words and numbers among them stay whole."""
    return ptb_tokens(_HAN_AND_KANA.sub(r" \1 ", _plain(caption)))


@cache
def _jieba() -> Tokenizer:
    try:
        import jieba
    except ImportError as error:
        raise InputError("The jieba tokenizer needs the extra `chinese`, or: pip install jieba") from error
    jieba.setLogLevel(logging.WARNING)
    cutter = jieba.Tokenizer()  # our own: words that the user's program adds to jieba's change no score
    cutter.tmp_dir = str(cache_dir("jieba"))
    return lambda caption: ptb_tokens(" ".join(cutter.cut(_plain(caption))))


_TOKENIZERS: dict[str, Callable[[], Tokenizer]] = {
    "ptb": lambda: ptb_tokens,
    "characters": lambda: character_tokens,
    "jieba": _jieba,
    "spaces": lambda: str.split,
}


def tokenizer_named(name: str) -> Tokenizer:
    if name not in _TOKENIZERS:
        raise unknown("tokenizer", name, _TOKENIZERS)
    return _TOKENIZERS[name]()


def choose_tokenizer(references: Iterable[str]) -> str:
    """By character where Chinese characters and kana outnumber Latin words, else PTB."""
    text = " ".join(references)
    characters = 0 if text.isascii() else len(_HAN_AND_KANA.findall(text))
    return "characters" if characters and characters > len(_WORD.findall(text)) else "ptb"


def tokenize(caption: str, tokenizer: str = "ptb") -> list[str]:
    """The tokens that scores see. `tokenizer` is ptb, characters, jieba or spaces."""
    return tokenizer_named(tokenizer)(caption)
