"""pycocoevalcap, NLTK's stemmer and published figures as oracles."""

import json
import random
import runpy
from pathlib import Path

import pytest

from mirrorlab.eval.captions import score_captions, score_each, tokenize
from mirrorlab.eval.captions.metrics.meteor.stemmer import stem

WORDS = (
    "a a the the of on in is are man men guy dog dogs run running runs next to beside lot lots many couch sofa "
    "child children kid t-shirt 's n't u.s. st. 3.5 1,000 and/or café o'clock -lrb- & is sitting sits seated"
)


def random_captions(seed, pictures, longest):
    rng = random.Random(seed)

    def caption():
        return " ".join(rng.choices(WORDS.split(), k=rng.randint(1, longest)))

    references = {f"{n:04}": [caption() for _ in range(rng.randint(1, 4))] for n in range(pictures)}
    candidates = {name: rng.choice([caption(), caption(), caption(), group[0]]) for name, group in references.items()}
    return candidates | {"0000": ""}, references


def toolkit_tokens(groups):
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    return PTBTokenizer().tokenize({name: [{"caption": text} for text in group] for name, group in groups.items()})


def toolkit_scores(candidates, references):
    """Each metric's corpus score and per-picture scores, from tokenised text."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    results = {name: [candidates[name]] for name in references}
    bleu = zip(*Bleu(4).compute_score(references, results, verbose=0), strict=True)
    scores = {f"bleu_{n}": pair for n, pair in enumerate(bleu, 1)}
    scores["rouge_l"] = Rouge().compute_score(references, results)
    return scores | {"cider_d": Cider().compute_score(references, results)}


def assert_equal_scores(expected, candidates, references, tolerance, **options):
    corpus = score_captions(candidates, references, list(expected), intervals=False, **options)
    each = score_each(candidates, references, list(expected), **options)
    for name, (value, values) in expected.items():
        assert corpus[name].value == pytest.approx(value, abs=tolerance), name
        assert [each[name][picture] for picture in references] == pytest.approx(list(values), abs=tolerance), name


@pytest.fixture(scope="module")
def meteor_jar(java):
    from pycocoevalcap.meteor.meteor import Meteor

    jar = Meteor()
    return lambda ours, theirs: {"meteor": jar.compute_score(theirs, {name: [ours[name]] for name in theirs})}


@pytest.mark.parametrize("seed", range(3))
def test_random_tokens_score_as_in_the_toolkit(toolkit, seed):
    captions = random_captions(seed, 60, 14)
    assert_equal_scores(toolkit_scores(*captions), *captions, 1e-9, tokenizer="spaces")


@pytest.mark.parametrize(("pictures", "longest"), [pytest.param(400, 16, marks=pytest.mark.release), (12, 150)])
def test_meteor_searches_like_the_jar_where_many_alignments_tie(meteor_jar, pictures, longest):
    captions = random_captions(7, pictures, longest)
    assert_equal_scores(meteor_jar(*captions), *captions, 1e-9, tokenizer="spaces")


@pytest.mark.parametrize("sample", ["coco_sample", "flickr_sample"])
def test_raw_text_scores_as_in_the_toolkit(meteor_jar, request, sample):
    candidates, references = request.getfixturevalue(sample)
    ours = {name: text for name, (text,) in toolkit_tokens({n: [text] for n, text in candidates.items()}).items()}
    theirs = toolkit_tokens(references)
    assert_equal_scores(toolkit_scores(ours, theirs) | meteor_jar(ours, theirs), candidates, references, 1e-9)


def test_tokens_of_coco_captions(java, real_data):
    notes = json.loads((real_data / "scoring/captions_val2017.json").read_bytes())["annotations"]
    captions = [note["caption"] for note in notes]
    expected = toolkit_tokens({0: captions})[0]
    assert [text for text, line in zip(captions, expected, strict=True) if tokenize(text) != line.split()] == []


def test_stems_are_those_of_nltk(coco_sample):
    snowball = pytest.importorskip("nltk.stem.snowball").EnglishStemmer()
    words = {word for group in coco_sample[1].values() for text in group for word in tokenize(text) if word.isalpha()}
    assert len(words) > 3000
    assert [word for word in words if stem(word) != snowball.stem(word)] == []


def test_agreement_with_people_is_as_published(toolkit, real_data):
    script = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/caption_agreement.py"))
    measured = script["agreement"](real_data / "flickr8k/Flickr8k_text", list(script["PUBLISHED"]))
    assert measured == pytest.approx(script["PUBLISHED"], abs=0.1)


def test_stems_are_of_the_revision_in_meteor():
    """Snowball 3 gives "add", "evening", "organiz" and "universiti"."""
    assert [stem(word) for word in ("added", "evening", "organization", "university")] == [
        "ad",
        "even",
        "organ",
        "univers",
    ]
