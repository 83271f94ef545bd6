"""Captioners that read phrases, trees, graphs and styles."""

from dataclasses import replace

import pytest
import torch

from mirrorlab.caption.abstract_graph import graph_of, nodes_of
from mirrorlab.caption.captioner import CaptionerSpec, Decoding
from mirrorlab.caption.models import CAPTIONERS, CaptionSettings
from mirrorlab.caption.models.asg2caption import edges_of
from mirrorlab.caption.models.compcap import by_analogy
from mirrorlab.caption.models.hip import TreeLstm, hierarchy
from mirrorlab.caption.phrases import Chunker, word_classes
from mirrorlab.caption.styles import style_words
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import Extras, Region
from mirrorlab.corpus.vocabulary import Vocabulary

CAPTIONS = ["a red cat sits on a big dog", "the dog and a red cat", "two dogs under the cat happily", "a big dog"]
WORDS = Vocabulary.build(CAPTIONS)
STYLES = [Extras(styles=(style,)) for style in ("plain", "plain", "happy", "happy")]
EXAMPLES = [Example(text, None, (text,), extras=style) for text, style in zip(CAPTIONS, STYLES, strict=True)]
CAT, DOG = Region("cat", (0.0, 0.0, 0.5, 0.5)), Region("dog", (0.5, 0.25, 1.0, 1.0))
GRAPH = Extras((replace(CAT, label="red cat"), DOG), ((0, "on", 1),))
TEXT = Text.encode([*CAPTIONS, CAPTIONS[0]], WORDS, 10, torch.device("cpu"))


def spelt(ids):
    return " ".join(WORDS.words[number] for number in ids)


@pytest.fixture
def scene(image):
    corners = 0.5 * image.boxes[..., :2]
    more = {"boxes": torch.cat([corners, corners + 0.4], dim=-1), "kinds": torch.tensor([[0, 1, 0, 1]] * 5)}
    return replace(image, **more, style=torch.tensor([0, 0, 1, 1, 0]), nodes=nodes_of(GRAPH).expand(5, -1, -1))


def prepared(model, scene):
    settings = CaptionSettings(model=model, width=8, hidden=8, embedding="own", dropout=0, losses={}, phrases=8)
    captioner = CAPTIONERS[model](settings, CaptionerSpec(scene, WORDS, object_names=[["cat"], ["dog", "dogs"]]))
    captioner.prepare(EXAMPLES, None)
    return captioner


def test_captions_are_cut_into_noun_phrases_and_what_connects_them():
    chunked = Chunker(WORDS).prepare(EXAMPLES)
    assert [[[*map(spelt, part)] for part in chunks] for chunks in chunked[::2]] == [
        [["a red cat", "a big dog"], ["", "sits on", ""]],
        [["two dogs", "the cat"], ["", "under", "happily"]],
    ]


@pytest.mark.parametrize(
    ("model", "weights"),
    [
        ("att-cnn", "detector.shows.weight to_attributes.0.weight"),
        ("hip", "to_mask.weight tree.of_children.weight tree.of_child.weight to_root.weight"),
        ("cgvrg", "pair.2.weight classifier.1.weight graph.0.weight attend_to_edges.query.weight"),
        ("asg2caption", "role.weight graph.0.neighbours.weight address.2.weight rewrite.2.weight sentinel.2.weight"),
        ("senticap", "offsets switch.weight styled_deep.weight"),
        ("memcap", "contents wordings"),
    ],
)
def test_its_mechanism_gets_gradient_and_changes_the_likelihood(model, weights, scene):
    captioner = prepared(model, scene).eval()
    captioner.nll(scene, TEXT).sum().backward()
    for name in weights.split():
        weight, before = captioner.get_parameter(name), captioner.nll(scene, TEXT)
        assert weight.grad.abs().max() > 0, name
        weight.data += torch.randn_like(weight)
        assert (captioner.nll(scene, TEXT) - before).abs().max() > 1e-6, name


@pytest.mark.parametrize(
    ("model", "loss", "weight"),
    [
        ("cgvrg", "predicates", "classifier.1.weight"),
        ("cgvrg", "tags", "to_tag.weight"),
        ("senticap", "switch", "switch.weight"),
        ("memcap", "memory", "wordings"),
        ("compcap", "phrases", "shows.weight"),
        ("compcap", "connecting", "right.top_down.weight_ih"),
        ("compcap", "evaluation", "evaluate.weight"),
    ],
)
def test_its_own_loss_trains_its_own_part(model, loss, weight, scene):
    captioner = prepared(model, scene)
    captioner(scene, TEXT).own[loss].backward()
    assert captioner.get_parameter(weight).grad.abs().max() > 0


def test_att_cnn_sees_nothing_but_its_attributes(scene):
    captioner = prepared("att-cnn", scene).eval()
    captioner.detector.shows.weight.data.zero_()
    other = replace(scene, regions=-scene.regions, pooled=-scene.pooled)
    assert torch.equal(captioner.nll(scene, TEXT), captioner.nll(other, TEXT))


def test_a_region_hangs_under_the_larger_one_that_it_overlaps_and_its_instance_under_it():
    boxes = torch.tensor([[[0, 0, 0.3, 0.3], [0, 0, 0.6, 0.6], [0.7, 0.7, 1, 1], [0, 0, 1, 1]]])
    parents, children = hierarchy(boxes, torch.tensor([[True, True, True, False]]))[0].nonzero().T.tolist()
    assert dict(zip(children, parents, strict=True)) == {1: 2, 2: 0, 3: 0, 5: 1, 6: 2, 7: 3}


def test_the_tree_lstm_equals_the_recursion_of_its_paper():
    lstm, nodes, children = TreeLstm(3), torch.randn(4, 3), {0: [1, 2], 1: [3]}

    def state(node):
        below = [state(child) for child in children.get(node, [])]
        inputs, forgetting = lstm.of_input(nodes[node]).split([9, 3])
        gate, output, update = (inputs + lstm.of_children(sum((h for h, _ in below), torch.zeros(3)))).chunk(3)
        cell = gate.sigmoid() * update.tanh() + sum((forgetting + lstm.of_child(h)).sigmoid() * c for h, c in below)
        return output.sigmoid() * cell.tanh(), cell

    tree = torch.tensor([[[float(child in children.get(node, [])) for child in range(4)] for node in range(4)]])
    torch.testing.assert_close(lstm(nodes[None], tree)[0], torch.stack([state(node)[0] for node in range(4)]))


def test_cgvrg_takes_its_predicates_from_between_named_objects(scene):
    captioner = prepared("cgvrg", scene)
    assert [spelt(word for word in row if word) for row in captioner.predicates[:3].tolist()] == [
        "sits on",
        "under",
        "",
    ]


def test_a_caption_gives_the_graph_of_the_objects_that_it_names():
    classes = word_classes([caption.split() for caption in CAPTIONS])
    objects = DOG, Region("person", (0, 0, 1, 1)), CAT
    graph = graph_of(CAPTIONS[0], objects, classes)
    assert graph == Extras((replace(CAT, label="red cat"), replace(DOG, label="big dog")), ((0, "sits on", 1),))
    assert graph_of(CAPTIONS[1], objects, classes).relations == ()


def test_attention_flows_to_attributes_and_back_and_from_subject_to_object():
    cat, red, dog, on = range(4)
    flow = edges_of(nodes_of(GRAPH)[None])[1][0, :4, :4]
    moves = {(source, target): flow[target, source].item() for target, source in flow.nonzero().tolist()}
    assert moves == {(cat, red): 0.5, (cat, on): 0.5, (red, cat): 1, (on, dog): 1, (dog, dog): 1}


def test_an_abstract_graph_holds_no_words():
    renamed = Extras((replace(CAT, label="tall tree"), replace(DOG, label="x")), ((0, "near", 1),))
    assert torch.equal(nodes_of(GRAPH), nodes_of(renamed))


def test_style_words_are_those_of_one_style():
    said = {"plain": "a dog", "happy": "a happy dog", "sad": "a sad dog"}
    assert style_words([Example("", None, (*said.values(),), extras=Extras(styles=(*said,)))]) == {"happy", "sad"}


def test_new_phrases_come_only_by_analogy():
    assert by_analogy([("red", "hat"), ("red", "ball"), ("blue", "ball"), ("two", "dogs")]) == [("blue", "hat")]


def test_compcap_learns_to_compose_each_images_caption_of_its_phrases(scene):
    captioner, scene, text = prepared("compcap", scene), scene[:4], TEXT[:4]
    optimiser = torch.optim.Adam(captioner.parameters(), 0.02)
    for _ in range(250):
        optimiser.zero_grad()
        sum(captioner(scene, text).own.values()).backward()
        optimiser.step()
    assert [caption.text for caption in captioner.eval().describe(scene, Decoding(3, 10))] == CAPTIONS
    assert all(len(caption.words) <= 3 for caption in captioner.describe(scene, Decoding(3, 3, temperature=1.0)))
