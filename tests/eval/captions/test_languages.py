"""Scores split other languages as training does, and English as the COCO toolkit does."""

import pytest

from mirrorlab.corpus.vocabulary import detokenize, tokenize
from mirrorlab.eval.captions import score_captions
from mirrorlab.eval.captions.english import is_english
from mirrorlab.eval.captions.tokenizers.choose import choose_tokenizer

FOREIGN = {
    "thai": "สุนัขสีน้ำตาลวิ่งบนหญ้า",
    "khmer": "ឆ្កែរត់លើស្មៅ។",
    "chinese": "一只狗（棕色）在草地上跑。",
    "korean": "갈색 개가 「잔디」 위를 달린다.",
    "hindi": "एक भूरा कुत्ता घास पर दौड़ता है।",
    "arabic": "كلب بني، يركض على العشب؟",
    "german": "Ein Mann in einem T-Shirt ruft „Hallo“.",
    "turkish": "İki köpek çimlerin üzerinde koşuyor.",
    "french": "Un chien court dans l'eau, près d'un arc-en-ciel.",
    "spanish": "¡Un perro corre en la playa!",
    "dutch": "Een hond rent in het gras (buiten).",
    "indonesian": "Seekor anjing berlari-lari di atas rumput.",
}


@pytest.mark.parametrize("language", FOREIGN)
def test_a_captioner_that_writes_its_reference_is_perfect(language):
    reference = FOREIGN[language]
    scores = score_captions({1: detokenize(tokenize(reference))}, {1: [reference]}, ["bleu_4", "rouge_l", "meteor"])
    assert {name: score.value for name, score in scores.items()} == pytest.approx(
        {"bleu_4": 1, "rouge_l": 1, "meteor_exact": 1}
    )


@pytest.mark.parametrize("tokenizer", [None, "characters"])
def test_thai_is_scored_by_letters_with_their_marks(tokenizer):
    score = score_captions({1: "แมววิ่งบนหญ้า"}, {1: ["หมาวิ่งบนหญ้า"]}, ["bleu_1"], tokenizer=tokenizer)["bleu_1"]
    assert (score.value, score.protocol["tokenizer"]) == (pytest.approx(8 / 10), "characters")


@pytest.mark.parametrize(
    "captions",
    [
        ["A café in Los Angeles at night."],
        ["red bird", "dog", "tennis racket"],
        ["a dog runs 🙂", "a cat", "a bird"],
        ["“A dog’s ball” – 90°"],
        ["1girl, solo, long hair, smile, blue sky, outdoors, tree"] * 3 + ["pokémon"],
    ],
)
def test_english_keeps_the_toolkits_tokens(captions):
    assert is_english(captions) and choose_tokenizer(captions) == "ptb"


def test_captions_of_another_script_among_english_ones_are_split_too():
    assert choose_tokenizer(["a dog runs on the grass in a park"] * 8 + [FOREIGN["thai"]]) == "words"


def test_captions_that_differ_in_their_emoji_do_not_score_as_equal():
    assert score_captions({1: "a 🔴 shape"}, {1: ["a 🔵 shape"]}, ["bleu_1"])["bleu_1"].value == pytest.approx(2 / 3)
