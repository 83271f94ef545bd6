"""Penn Treebank tokens as the COCO toolkit makes them: CoreNLP 3.4.1, lower case, most punctuation dropped.

A caption is cut at white space. Most pieces are plain words; the rest go through a small lexer in which the
longest match wins and the earlier rule breaks a tie. A rule's token is its group `t`, or else its whole match.
"""

import re
import unicodedata
from functools import cache, lru_cache

_DROPPED = frozenset(["", "''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])
_FUSED = frozenset(["cannot", "gonna", "gotta", "wanna", "lemme", "gimme"])
_RENAMED = {
    **{"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"},
    **{"£": "#", "€": "$", "¤": "$", "¢": "cents", "¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"},
    **dict.fromkeys(['"', "“", "”", "‘", "«", "»", "‹", "›", "–", "—", "―", "…", "&quot;", "&mdash;", "&nbsp;"], ""),
    **{"&lt;": "<", "&gt;": ">"},
}

_ABBREVIATIONS = (
    "jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri "
    "ala ariz calif colo conn ct dak fla ga ind kan kans ky md mich minn mo mont neb nev okla penn tenn va vt wis "
    "wisc wyo inc co cos corp pty ptys pte ltd plc rt bancorp bhd assn univ intl sys tel est ext sq jr sr bros "
    "ed\\.d ph\\.d blvd rd esq etc al seq bldg"
)
_CAPITALISED_ABBREVIATIONS = "Az Ark Del Ill La Mass Miss Ore Pa Tex Wash"  # in lower case these are ordinary words
_TITLES = (
    "mr mrs ms dr drs prof profs sen sens rep reps atty attys lt col gen messrs gov govs adm rev maj sgt cpl pvt "
    "capt st ste ave pres lieut hon brig cmdr comdr pfc spc supt supts det mt ft adj adv asst assoc ens insp mlle "
    "mme msgr sfc invt elec natl mfg mtg dept vs alex wm jos cie cf treas a\\.k\\.a"
)
_NUMBERED = re.compile(r"(?i)(?:^|\W)(?:ca|figs?|prop|nos?|art|bldg|pp|op)\.$")
_SENTENCE_START = re.compile(
    r"(?=[A-Z])(?i:a|about|according|additionally|after|an|as|at|but|earlier|he|her|here|however|if|in|it|last|many|"
    r"more|mr\.|ms\.|now|once|one|other|our|she|since|so|some|such|that|the|their|then|there|these|they|this|we|"
    r"what|when|while|yet|you)"
)


@cache
def _rules() -> list[re.Pattern[str]]:
    marks = "".join(c for c in map(chr, range(0x300, 0xF00)) if unicodedata.category(c) in ("Mn", "Mc"))
    letter = rf"(?:[^\W\d_¼-¾²³¹⅓-⅞]|[{marks}])"
    alnum = rf"(?:{letter}|\d)"
    word = rf"{letter}{alnum}*(?:[.!?]{letter}{alnum}*)*"
    clitic = r"['’](?i:[msd]|re|ve|ll)"
    negation = r"(?i:n['’`‘]t)"
    part = rf"(?:[dDoOlL]['’`‘]{alnum})?{alnum}+"
    compound = rf"{part}(?:[-_‐‑]{part})*"
    acronym = r"[A-Za-z](?:\.[A-Za-z])+"
    hyphenated = rf"[A-Za-z0-9][A-Za-z0-9.,]*(?:-(?:{acronym}\.|[A-Za-z0-9]+))+"
    slashed = r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
    firm = r"[A-Z]+(?:(?:&amp;|[+&])[A-Z]+)+"
    capitalised = "|".join(f"{name[0]}(?i:{name[1:]})" for name in _CAPITALISED_ABBREVIATIONS.split())
    patterns = [
        r"(?i:(?P<t>can)not)",
        r"(?i:(?P<t>gon|wan)na)",
        r"(?i:(?P<t>got)ta)",
        r"(?i:(?P<t>lem|gim)me)",
        r"(?i:(?P<t>'t)(?:is|was))",
        r"</?[A-Za-z!?][A-Za-z0-9_:.-]*/?>",
        r"&(?:amp|quot|lt|gt|mdash|nbsp|#\d+);",
        rf"(?P<t>{word}){clitic}",
        rf"(?P<t>[A-Za-z]*[A-MO-Za-mo-z]){negation}",
        word,
        r"(?i:['’]n(?:['’]|(?= ))|[ldj]['’]|(?:dunkin|somethin|ol)['’]|['’](?:em|[2-9]0s|till?|cause))",
        r"(?i:cont'd\.?|nor'easter|c'mon|e'er|s'mores|ev'ry|li'l|nat'l|o['’]o)",
        rf"[A-HJ-XZn]['’`‘]{letter}{{2,}}",
        rf"{letter}+[aeiouyAEIOUY]['’`‘][aeiouA-Z]{letter}*",
        rf"(?P<t>[yY]['’]){letter}",
        r"""(?i:https?://)[^ "<>|()]+[^ "<>|.!?(){},-]""",
        r"""(?i:www\.(?:[^ "<>|.!?(){},]+\.)+[a-z]{2,4}|(?:[a-z]+\.)+(?:com|net|org|edu))"""
        r"""(?:/[^ "<>|()]+[^ "<>|.!?(){},-])?""",
        r"""[a-zA-Z0-9][^ "<>|(){}@]*@(?:[^ "<>|(){}.]+\.)*[^ "<>|(){}.]+""",
        rf"@[a-zA-Z_][a-zA-Z_0-9]*|#{letter}+",
        rf"(?P<t>{clitic}|{negation})[^A-Za-z]",
        r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}",
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
        r"(?:\d{1,4}-)?\d{1,4}/\d{1,4}",
        r"(?P<t>['’]\d\d) ",
        r"(?i:c\+\+|[cf]#|-[lr][rcs]b-)|[A-Z]*\$",
        rf"(?:(?i:{'|'.join(f'{_ABBREVIATIONS} {_TITLES}'.split())})|{capitalised})\.",
        rf"(?:{acronym}|[A-Za-z])\.",
        *(rf"(?P<t>(?:{form})\.)[,;:]" for form in (word, compound, hyphenated, firm)),
        hyphenated,
        compound,
        firm,
        rf"{slashed}(?:\\?/{slashed}){{1,2}}",
        r"(?P<t>[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])[^A-Za-z]",
        r"\.{3,}|[?!]+|-+|\*+|_+|#+|@+|<<|>>|''|``",
    ]
    return [re.compile(pattern) for pattern in patterns]


def _spelling(token: str) -> str:
    """The token as the toolkit prints it; empty where it would vanish."""
    if token in _RENAMED:
        return _RENAMED[token]
    if not token.strip(".") or (len(token) <= 4 and not token.strip("-")):
        return ""
    if len(token) == 1 and (unicodedata.category(token)[0] in "CM" or (token > "\uffff" and not token.isalnum())):
        return ""
    return token.lower().replace("’", "'").replace("&amp;", "&").replace("(", "-lrb-").replace(")", "-rrb-")


@lru_cache(maxsize=1 << 16)
def _lex(piece: str) -> tuple[str, ...]:
    """The tokens of a piece of text without white space."""
    text = piece.replace("\xad", "") + " "
    tokens = []
    start = 0
    while start < len(text) - 1:
        reach = start
        end = start + 1
        if start < len(text) - 2:  # one last character can only stand alone
            for rule in _rules():
                found = rule.match(text, start)
                if found and found.end() > reach:
                    reach = found.end()
                    end = found.end(found.lastgroup or 0)
        tokens.append(_spelling(text[start:end]))
        start = end
    return tuple(token for token in tokens if token not in _DROPPED)


def ptb_tokens(caption: str) -> list[str]:
    pieces = unicodedata.normalize("NFC", caption).split()
    tokens: list[str] = []
    for place, piece in enumerate(pieces, 1):
        if piece.isalpha() and (word := piece.lower()) not in _FUSED:
            tokens.append(word)
            continue
        tokens += _lex(piece)
        if piece[-1] == "." and tokens:
            # A full stop belongs to "No. 5" but not to "plan B. The". The toolkit looks on into the next
            # caption, which nearly always starts a sentence.
            following = pieces[place] if place < len(pieces) else "A"
            if following[0].isdigit() and _NUMBERED.search(piece):
                tokens[-1] = tokens[-1].rstrip(".") + "."
            elif len(tokens[-1]) == 2 and tokens[-1][1] == "." and _SENTENCE_START.fullmatch(following):
                tokens[-1] = tokens[-1][0]
    return tokens
