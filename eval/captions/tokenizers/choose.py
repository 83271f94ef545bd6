"""The tokenisers that scores can use, and the choice between them."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache

from mirrorlab.common.errors import InputError, unknown
from mirrorlab.common.files import cache_dir
from mirrorlab.corpus.vocabulary import is_symbol, is_unspaced
from mirrorlab.corpus.vocabulary import tokenize as training_tokens
from mirrorlab.eval.captions.english import is_english, sample_of
from mirrorlab.eval.captions.tokenizers.ptb import ptb_tokens

Tokenizer = Callable[[str], list[str]]

_WIDE_PUNCTUATION = re.compile("[\u3001-\u3004\u3008-\u3020\u30fb]")
_LAST_LATIN = "\u024f"


def _plain(caption: str) -> str:
    """Full-width letters and half-width kana in their usual forms, and no East Asian punctuation."""
    return _WIDE_PUNCTUATION.sub(" ", unicodedata.normalize("NFKC", caption))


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
    "words": lambda: training_tokens,
    "characters": lambda: training_tokens,  # the same, under the name that scores of Chinese are reported by
    "jieba": _jieba,
    "spaces": lambda: str.split,
}


def tokenizer_named(name: str) -> Tokenizer:
    if name not in _TOKENIZERS:
        raise unknown("tokenizer", name, _TOKENIZERS)
    return _TOKENIZERS[name]()


def choose_tokenizer(references: Iterable[str]) -> str:
    """PTB for English. Other captions are split as training splits them, since PTB would lose or join their words."""
    sample = sample_of(list(references))
    captions = [words for words in map(training_tokens, sample) if words]
    if 2 * sum(is_unspaced(word) for words in captions for word in words) > sum(map(len, captions)):
        return "characters"
    other_script = sum(2 * sum(word[0] > _LAST_LATIN for word in words) > len(words) for words in captions)
    with_emoji = sum(any(map(is_symbol, words)) for words in captions)
    mixed = 10 * other_script > len(captions) or 2 * with_emoji > len(captions)
    return "ptb" if is_english(sample) and not mixed else "words"


def tokenize(caption: str, tokenizer: str = "ptb") -> list[str]:
    """The tokens that scores see. `tokenizer` is ptb, words, characters, jieba or spaces."""
    return tokenizer_named(tokenizer)(caption)
