"""Finding a text file's encoding. Caption files are often one short line, too little for a general detector."""

import codecs
import re

import regex

from mirrorlab.corpus.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# For each East Asian encoding, the first bytes of its punctuation and everyday characters.
_EVERYDAY = {
    "gb18030": {0xA1, 0xA3, *range(0xB0, 0xD8)},
    "cp932": {0x81, 0x82, 0x83, *range(0x88, 0x99)},
    "big5": {0xA1, *range(0xA4, 0xC7)},
    "cp949": {0xA1, *range(0xB0, 0xC9)},
}
_LATIN = {
    "cp1252": "àáâãäåæçèéêëìíîïñòóôõöøùúûüßœ",
    "mac_roman": "àáâãäåæçèéêëìíîïñòóôõöøùúûüßœ",
    "cp850": "àáâãäåæçèéêëìíîïñòóôõöøùúûüß",
    "cp1250": "áâäăąćčçďéěęíîłńňóôöőřśšşťţúůüűýźżž",
    "cp1254": "âçğıîöşûüİ",
}
_ALPHABETS = ["cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"]
_SIGNS = "“”‘’–—…«»°€£©®×¿¡\xa0"
_ODD = regex.compile(r"(?<=\p{Ll})[\p{Lu}--\p{ASCII}]|(?<=\p{L})[“”‘«»°€£©®×¿¡](?=\p{L})", regex.V1)


def unicode_encoding(data: bytes) -> str:
    """Which Unicode encoding these bytes would be in, by their byte-order mark or their zero bytes."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:4096]
    if b"\x00" not in head.rstrip(b"\x00"):
        return "utf-8"
    zeros = [head[start::4].count(0) for start in range(4)]
    if len(data) % 4 == 0 and max(zeros[0], zeros[3]) == len(head) // 4 and min(zeros[1:3]) > len(head) // 8:
        return "utf-32-le" if zeros[3] > zeros[0] else "utf-32-be"
    even, odd = zeros[0] + zeros[2], zeros[1] + zeros[3]
    if max(even, odd) > max(2 * min(even, odd), 1, len(head) // 100) and len(data) % 2 == 0:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def guess_encoding(data: bytes, name: str) -> str:
    """The likeliest encoding of bytes that are not valid Unicode."""
    if data.startswith(tuple(mark for mark, _ in _MARKS)):
        raise InputError(f"{name} is cut short or damaged: it is not valid {unicode_encoding(data).upper()}.")
    if b"\x00" in data.rstrip(b"\x00"):
        raise InputError(f"{name} is not a text file.")
    sample = b"\n".join([line for line in data.splitlines() if not line.isascii()][:500])
    as_utf8 = _foreign(sample.decode("utf-8", "replace"))
    if data.startswith(codecs.BOM_UTF8) or 3 * as_utf8.count("\ufffd") <= len(as_utf8):
        return "utf-8"  # with a few damaged bytes
    high = len(re.findall(rb"[\x80-\xff]", sample))
    in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{3,}|(?:[\x81-\x9f][\x40-\xfc]){3,}", sample)))
    shares = {encoding: _everyday_share(sample, encoding) for encoding in _EVERYDAY}
    if 2 * in_runs < high and max(shares.values()) < 0.9:
        return max(_LATIN, key=lambda encoding: _latin_share(sample, encoding))
    if 2 * in_runs < high and not re.search(rb"(?<![A-Za-z])[\x80-\xff]{2}(?![A-Za-z])", sample):
        return max(_LATIN, key=lambda encoding: _latin_share(sample, encoding))
    if shares["cp949"] == 1 and high >= 16 and re.search(rb"[\x80-\xff] [\x80-\xff]", sample):
        return "cp949"  # Korean also looks like everyday Chinese, but Chinese seldom looks like Korean
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] >= 0.8 else _alphabet(sample, name)


def _foreign(text: str) -> str:
    return re.sub(r"[\x00-\x7f]+", "", text)


def _everyday_share(sample: bytes, encoding: str) -> float:
    try:
        codes = [character.encode(encoding) for character in _foreign(sample.decode(encoding))]
    except UnicodeError:
        return 0.0
    lowest = 0xA1 if encoding in ("gb18030", "cp949") else 0x40
    return sum(len(code) == 2 and code[0] in _EVERYDAY[encoding] and code[1] >= lowest for code in codes) / len(codes)


def _latin_share(sample: bytes, encoding: str) -> float:
    text = sample.decode(encoding, "replace")
    letters, foreign = _LATIN[encoding], _foreign(text)
    usual = sum(character in letters + letters.upper() + _SIGNS for character in foreign)
    # Western European Windows text is by far the commonest, so another encoding must be clearly better.
    return (usual - len(_ODD.findall(text))) / len(foreign) + (0.15 if encoding == "cp1252" else 0)


def _alphabet(sample: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(sample, cp_isolation=[*_ALPHABETS, *_EVERYDAY, "euc_jp", "cp1252"]).best()
    if match is None:
        raise InputError(f"Cannot tell the encoding of {name}. Save it as UTF-8.")
    return match.encoding
