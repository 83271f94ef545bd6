"""Whether captions are English, which the COCO toolkit's tokens and METEOR's language data are made for."""

from collections import Counter
from collections.abc import Sequence

from mirrorlab.corpus.vocabulary import tokenize

_SAMPLE = 1000
_ENGLISH = (
    "a an the and or of in on at to with by for from is are has have it its this that his her their there some two "
    "near next over under while"
)
# The commonest words of captions in other languages, except those that English captions hold as well.
_FOREIGN = (
    "ein eine einem einen einer der das dem und mit auf im ist zwei "  # German
    "un une le les du des et avec sur dans est deux "  # French
    "una unos el la los las de del en con sobre que dos "  # Spanish
    "uma em com na da os dois "  # Portuguese
    "uno il di che su sul sulla nel nella della "  # Italian
    "een het op twee "  # Dutch
    "och og ett som av af til "  # Swedish, Danish and Norwegian
    "ja jossa kaksi se je ve sa jest cu pe egy az bir ile "  # Finnish, Slavic, Romanian, Hungarian and Turkish
    "yang dan dengan seorang seekor sebuah sedang ang ng mga isang ya wa kwa katika"  # Malay, Tagalog and Swahili
)


def sample_of(captions: Sequence[str]) -> Sequence[str]:
    return captions[:: len(captions) // _SAMPLE + 1]


def is_english(captions: Sequence[str]) -> bool:
    """Unless foreign words outnumber English function words. So tags and labels, which have neither, count as English.

    A word with a letter outside ASCII is foreign. One foreign word in twenty may be a name or a loan.
    """
    words = Counter(word for caption in sample_of(captions) for word in tokenize(caption) if word[0].isalpha())
    english = sum(words[word] for word in _ENGLISH.split())
    foreign = sum(words[word] for word in _FOREIGN.split())
    foreign += sum(count for word, count in words.items() if not word.isascii())
    return foreign <= max(english, words.total() / 20)
