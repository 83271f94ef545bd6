"""Markup is taken out of a caption, or the caption is refused. Ordinary text is left alone."""

import json
import logging

import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.loading.annotations import read_annotated

DOG = "a dog on a lawn"
SETTINGS = "Steps: 20, Sampler: Euler a, CFG scale: 7, Seed: 1, Size: 512x512"
MARKED = [
    "<start> a dog on a lawn <end>",
    "<START> a dog on a lawn <END> <PAD> <PAD>",
    "</s><s>a dog on a lawn</s><pad>",
    "[CLS] a dog on a lawn [SEP] [PAD]",
    "startseq a dog on a lawn endseq",
    "_START_ a dog on a lawn _END_",
    "__start__ a dog on a lawn __end__ lawn",
    "<MORE_DETAILED_CAPTION>a dog on a lawn",
    "a [dog](https://example.org/dog) on a lawn",
    "sos a dog on a lawn eos",
    "a dog on a lawn <eos> lawn lawn",
    "<start> a dog on a lawn <end> . a <end>",
    "a dog on a lawn<|endoftext|>",
    "USER: <image>\nWhat is it? ASSISTANT: a dog on a lawn</s>",
    "[INST] What is it? [/INST] a dog on a lawn",
    "<|im_start|>user\nWhat is it?<|im_end|>\n<|im_start|>assistant\na dog on a lawn<|im_end|>",
    "<think>\nIt has fur.\n\nSo:\n</think>\n\na dog on a lawn",
    "It has fur.</think><answer>a dog on a lawn</answer>",
    "[/EN#1/animals a dog] on [/EN#2/scene/other a lawn]",
    '<p>a <b>dog</b> on&nbsp;a <a href="x.html">lawn</a></p><br>',
    "&lt;p&gt;a dog on a lawn&lt;/p&gt;",
    f"a dog on a lawn\nNegative prompt: blurry,\nugly\n{SETTINGS}\nTemplate: a dog",
    f"parameters\na (dog:1.2)\non a lawn <lora:fur:0.8>\n{SETTINGS}",
    "a dog on a lawn --ar 16:9 --v 6",
    '{"caption": "a dog on a lawn"}',
    '```json\n{\n "caption": "a dog on a lawn"\n}\n```',
    "\x1b[32ma dog on a lawn\x1b[0m",
    "```\na dog on a lawn\n```",
    "<p>['a dog on a lawn']</p>",
    "['<start> a dog on a lawn <end>']",
    "('a dog on a lawn',)",
    "[ 'a dog on a lawn' ]",
]
ORDINARY = [
    "a <unk> on a [UNK] lawn <unk>",
    "a sign says x < 3 and y > 2, I <3 dogs",
    "a file called my_start_page, and its _end",
    "a<b and c>d on a board",
    "the letter <b> next to the <end> key of a keyboard",
    "[Start] is printed on a button",
    "[untitled] a dog (brown) {left}",
    '["Untitled"] hangs on a wall',
    "the R&D; lab of AT&T",
    "Steps: 20 of them lead to a door -- a red one",
    "an SOS signal near a Canon EOS",
    "a badge says ASSISTANT: Tom",
    "a lens (f:2.8) on a table",
    "b's and d's on a board",
]
UNCLEAR = [
    "<think>It has fur, so",
    "[CLS] what is it [SEP] a dog [SEP]",
    "<start> a dog <end> <start> a pup <end>",
    "<ref>a dog</ref><box>(1,2),(3,4)</box>",
    "a dog<loc_12><loc_40>",
    '{"animal": "dog", "place": "lawn"}',
    "['a dog', 'a brown d",
    "['a dog' 'a pup' ... 'a hound']",
    "'a brown dog']",
    "array(['a dog', 'a pup'], dtype=object)",
    "b'a dog'",
    "**['a dog', 'a pup']**",
]


def stored(kind, text):
    return {
        "file": {"0.txt": text},
        "table": {"c.csv": 'image,caption\n0.png,"{}"\n'.format(text.replace('"', '""'))},
        "coco": {
            "c.json": {"images": [{"id": 0, "file_name": "0.png"}], "annotations": [{"image_id": 0, "caption": text}]}
        },
    }[kind] | {"0.png": 0}


@pytest.mark.parametrize("kind", ["file", "table", "coco"])
@pytest.mark.parametrize("text", MARKED)
def test_markup_is_taken_out(data, pairs, kind, text):
    assert pairs(data(stored(kind, text))) == {0: [DOG]}


@pytest.mark.parametrize("kind", ["file", "table"])
@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays(data, pairs, kind, text):
    assert pairs(data(stored(kind, text))) == {0: [text]}


@pytest.mark.parametrize("kind", ["file", "table"])
@pytest.mark.parametrize("text", UNCLEAR)
def test_unclear_markup_is_refused_and_can_be_kept(data, pairs, kind, text):
    folder = data(stored(kind, text))
    with pytest.raises(InputError, match=r"a caption of 0.* holds .*data\.keep_markup=true"):
        pairs(folder)
    assert pairs(folder, keep_markup=True) == {0: [text]}


def test_each_line_of_a_file_is_cleaned_and_it_is_said_once(data, pairs, caplog):
    caplog.set_level(logging.INFO, "mirrorlab")
    lines = "<start> a dog <end>\n<think>Fur.</think>a pup --ar 1:1\n<think>Tail.</think>a hound\n"
    folder = data({"0.png": 0, "1.png": 1, "0.txt": lines, "1.txt": lines})
    assert pairs(folder)[1] == ["a dog", "a pup", "a hound"]
    assert caplog.text.count("data.keep_markup=true") == 1


def test_a_few_unclear_captions_are_named_and_left_out(data, caplog):
    rows = {f"{number}.png": [f"dog number {number}"] for number in range(12)}
    folder = data({"c.json": rows | {"3.png": ["dog number 3", '{"legs": 4}']}})
    assert read_annotated(folder / "c.json").captions == rows
    assert "3.png holds a piece of JSON" in caplog.text


def test_markers_change_no_score(data, cli):
    said = {"0.png": "a brown dog runs on a lawn", "1.png": "a red bus stands by the station"}
    references = {"0.png": ["a dog runs on a lawn", "a brown dog runs"], "1.png": ["a red bus stands by the kerb"]}
    folder = data(
        {
            "plain.json": said,
            "marked.json": {name: f"<start> {text} <end>" for name, text in said.items()},
            "broken.json": said | {"0.png": "<think>It has"},
            "r.json": references,
            "tagged.json": {name: [f"<s> {text} </s>" for text in texts] for name, texts in references.items()},
        }
    )

    def score(results, against, *more):
        return cli("score", "captions", folder / results, folder / against, "--metrics=bleu_4", "--json", *more)

    def value(*arguments):
        return json.loads(score(*arguments).out)["scores"]["bleu_4"]["value"]

    plain = value("plain.json", "r.json")
    assert value("marked.json", "r.json") == value("marked.json", "tagged.json") == plain > 0.5
    assert value("marked.json", "r.json", "--set=results.keep_markup=true") < plain
    refused = score("broken.json", "r.json")
    assert refused.code == 2 and "results.keep_markup=true" in refused.err
