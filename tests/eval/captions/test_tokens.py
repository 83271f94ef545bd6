import pytest
from hypothesis import given
from hypothesis import strategies as st

from mirrorlab.eval.captions import score_captions, tokenize


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("A man's dog (brown) can't run.", "a man 's dog -lrb- brown -rrb- ca n't run"),
        ("He cannot, gonna wait...", "he can not gon na wait"),
        ("T-shirt; 3.5 ft, $5, 50% & more!", "t-shirt 3.5 ft $ 5 50 % & more"),
        ('"STOP" [red] {x}', "stop -lsb- red -rsb- -lcb- x -rcb-"),
        ("10:30 a.m. on Main St.", "10:30 a.m. on main st."),
        ("what?! ok!!", "what ?! ok !!"),
        ("the dog’s “toy” — a ball 🐶", "the dog 's toy a ball"),
        ("Bus No. 5 says no.", "bus no. 5 says no"),
        ("un cafe\u0301 noir", "un café noir"),
        ("एक कुत्ता दौड़ता", "एक कुत्ता दौड़ता"),
    ],
)
def test_ptb(text, tokens):
    assert tokenize(text) == tokens.split()


@given(st.text(), st.sampled_from(["ptb", "characters"]))
def test_any_text_gives_tokens_without_spaces(text, tokenizer):
    tokens = tokenize(text, tokenizer)
    assert " ".join(tokens).split() == tokens


def test_characters_keep_latin_words_and_numbers_whole():
    assert tokenize("两只狗，追ＴＶ和12个ボール。", "characters") == [*"两只狗追", "tv", "和", "12", *"个ボール"]


@pytest.mark.parametrize(("ours", "theirs"), [("一只狗在跑", "一只猫在跑。"), ("いぬが走る", "いすが走る。")])
def test_chinese_and_japanese_are_scored_by_character(ours, theirs):
    scores = score_captions({1: ours}, {1: [theirs]}, ["bleu_1", "meteor"])
    assert scores["bleu_1"].value == pytest.approx(0.8)
    assert scores["bleu_1"].protocol["tokenizer"] == "characters"
    assert scores["meteor_exact"].value == pytest.approx(0.8 * (1 - 0.6 * (2 / 4) ** 0.2))


def test_a_segmenter_gives_words():
    pytest.importorskip("jieba")
    assert tokenize("女孩在公园跑步。", "jieba") == ["女孩", "在", "公园", "跑步"]


def test_one_chinese_sign_does_not_change_the_tokenizer(candidates, references):
    references[1].append("A sign reads 出口.")
    assert score_captions(candidates, references, ["bleu_1"])["bleu_1"].protocol["tokenizer"] == "ptb"


def test_real_chinese_captions_match_their_own_image_best(real_data):
    from mirrorlab.corpus.loading.annotations import read_annotated

    groups = list(read_annotated(real_data / "formats/flickr8k_cn/flickr8kzhc.caption.txt").captions.values())[:300]
    rest = {n: group[1:] for n, group in enumerate(groups)}
    own, other = (
        score_captions({n: groups[n - shift][0] for n in rest}, rest, ["cider_d"])["cider_d"].value for shift in (0, 1)
    )
    assert own > 5 * other > 0
