import pickle
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import mirrorlab
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Text, to_tensor
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.corpus.scenes.shapes import COLOURS, SHAPES, Scene, Thing
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.shared_encoders.damsm import Damsm, cosines
from mirrorlab.shared_encoders.image import BackboneSettings, SmallBackbone
from mirrorlab.shared_encoders.text import TEXT_ENCODERS, TextFeatures, TextSettings
from mirrorlab.shared_encoders.text.vectors import read_vectors

CPU = torch.device("cpu")
MICRO = Path(__file__).parents[1] / "lab" / "micro.toml"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
KINDS = list(product(COLOURS, SHAPES))
ENGLISH = [f"a {colour} {shape}" for colour, shape in KINDS]
SENTENCES_ONLY = {
    "text.encoder": "precomputed",
    "encoders.losses": {"words": 0.0, "sentence": 1.0},
    "t2i.generator.refiner": "joint",
    "t2i.generator.losses.damsm": 0.0,
}


def build(vocabulary, encoder, **settings):
    settings = {"embedding": 16, "width": 24, "dropout": 0.0} | settings
    return TEXT_ENCODERS[encoder](TextSettings(encoder=encoder, **settings), vocabulary)


def train(out, **options):
    return mirrorlab.run(None, out, **{"recipe": MICRO, "steps": 1, "device": "cpu", "quiet": True} | options)


def matcher(sentences, learned, steps):
    """Fits a backbone and `learned` to one image of each kind. Gives the share of vectors that then find their own."""
    shown = [Scene("", (Thing(*kind, 0.5, 0.5, 0.4),), 16).open() for kind in KINDS]
    pictures, backbone = to_tensor(np.stack(shown), CPU), SmallBackbone(BackboneSettings(width=8), 16)
    damsm, alike = Damsm(backbone.probe(), 24, (4.0, 5.0, 10.0)), torch.zeros(len(KINDS), len(KINDS), dtype=torch.bool)
    optimiser = torch.optim.Adam([*backbone.parameters(), *damsm.parameters(), *learned], 5e-3)
    for _ in range(steps):
        optimiser.zero_grad()
        damsm.sentence_loss(backbone(pictures), TextFeatures(sentences(), None, None), alike).backward()
        optimiser.step()
    whole = damsm.to_whole(backbone(pictures).pooled)
    return lambda vectors: (cosines(vectors, whole).argmax(dim=1) == torch.arange(len(KINDS))).float().mean()


def test_characters_ignore_batch_mates_and_padding(vocabulary, text):
    encoder = build(vocabulary, "char-cnn-rnn")
    alone, together = encoder(text("a zebra")), encoder(text("a zebra", "红色 left unpronounceable c c").padded(9))
    torch.testing.assert_close(together.sentence[:1], alone.sentence)
    torch.testing.assert_close(together.words[:1], F.pad(alone.words, (0, 0, 0, 7)))
    assert not torch.allclose(encoder(text("a cobra")).words[0, 1], alone.words[0, 1], atol=1e-3)


def test_the_word_table_follows_the_loaded_weights_and_spells_new_words(vocabulary):
    first, second = build(vocabulary, "char-cnn-rnn"), build(vocabulary.extended(["zebra"]), "char-cnn-rnn")
    second.load_state_dict(first.state_dict())
    torch.testing.assert_close(second.embedding(torch.arange(len(vocabulary))), first.embedding.weight)
    assert len(second.embedding.weight.unique(dim=0)) == len(vocabulary) + 1


def test_characters_learn_to_match_and_read_words_that_they_never_saw(text):
    encoder = build(Vocabulary(()), "char-cnn-rnn", embedding=32)
    share = matcher(lambda: encoder(text(*ENGLISH)).sentence, encoder.parameters(), 80)
    assert share(encoder(text(*ENGLISH)).sentence) == 1
    assert share(encoder(text(*(f"{caption}s" for caption in ENGLISH))).sentence) >= 0.75


def test_a_whole_run_on_characters(tmp_path):
    model = mirrorlab.load(train(tmp_path, settings={"text.encoder": "char-cnn-rnn"}), device="cpu")
    assert model.generate("a zebra").tobytes() != model.generate("an okapi").tobytes()


def test_english_training_serves_german_spanish_and_chinese():
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(MULTILINGUAL, "model.safetensors"), str):
        pytest.skip(f"needs {MULTILINGUAL} in the Hugging Face cache")
    german = (
        "rot grün blau gelb violett weiß",
        ["ein {}er Kreis", "ein {}es Quadrat", "ein {}es Dreieck", "ein {}es Kreuz"],
    )
    spanish = (
        "rojo verde azul amarillo morado blanco",
        ["círculo {}", "cuadrado {}", "triángulo {}", "cruz de color {}"],
    )
    chinese = "红色 绿色 蓝色 黄色 紫色 白色", ["一个{}的圆形", "一个{}的正方形", "一个{}的三角形", "一个{}的十字"]
    vocabulary = Vocabulary.build(ENGLISH)
    encoder = build(vocabulary, "bert", model=MULTILINGUAL)
    projection, encoder.to_sentence = encoder.to_sentence, torch.nn.Identity()  # so the frozen model runs only once

    def read(captions):
        return encoder(Text.encode(captions, vocabulary, 16, CPU)).sentence

    english = read(ENGLISH)
    share = matcher(lambda: projection(english), projection.parameters(), 80)
    for colours, forms in (german, spanish, chinese):
        prompts = [form.format(colour) for colour, form in product(colours.split(), forms)]
        assert share(projection(read(prompts))) >= 0.75, prompts[0]  # chance is 1 in 24


@pytest.fixture
def vectors(tmp_path):
    """For every caption of the micro recipe's scenes."""
    captions = [one for split in scenes(16, 48).splits.values() for example in split for one in example.captions]
    table = np.random.default_rng(0).normal(size=(len(captions), 5))
    np.savez(tmp_path / "vectors.npz", captions=captions, vectors=table)
    return tmp_path / "vectors.npz", captions


def test_vectors_are_found_by_their_words_even_in_a_caption_that_was_cut(tmp_path, vocabulary, text):
    np.save(tmp_path / "v.npy", np.array([[1, 2], [3, 4], [5, 6]], dtype=">f8"))
    (tmp_path / "v.txt").write_text("A café.\r\n\r\none two three four\r\none\r\n", encoding="utf-8-sig", newline="")
    encoder = build(vocabulary, "precomputed", vectors=str(tmp_path / "v.npy"), width=2, max_words=3)
    assert encoder(text("one", "a CAFÉ", "one two three four", max_words=3)).sentence.tolist() == [
        [5, 6],
        [1, 2],
        [3, 4],
    ]
    with pytest.raises(InputError, match="no sentence vector for 'one two'"):
        encoder(text("one two"))


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_stackgans_pickles_are_read_with_the_captions_beside_them(tmp_path, protocol):
    table, name = np.arange(18, dtype=np.float32).reshape(3, 2, 3), "char-CNN-RNN-embeddings.pickle"
    (tmp_path / "text" / "gull").mkdir(parents=True)
    for split, keys, stored in (("train", "ba", list(table[:2])), ("test", "c", np.asfortranarray(table[2:]))):
        (tmp_path / split).mkdir()
        (tmp_path / split / name).write_bytes(pickle.dumps(stored, protocol))
        (tmp_path / split / "filenames.pickle").write_bytes(pickle.dumps([f"gull/{key}" for key in keys], protocol))
        for key in keys:
            (tmp_path / "text" / "gull" / f"{key}.txt").write_text(f"{key} one\n{key} two\n", encoding="utf-8")
    found = read_vectors(tmp_path / "train" / name)
    assert found.captions == ["a one", "a two", "b one", "b two", "c one", "c two"]
    assert found.table.tolist() == table[[1, 0, 2]].reshape(6, 3).tolist()
    (tmp_path / "text" / "gull" / "c.txt").write_text("c one", encoding="utf-8")
    with pytest.raises(InputError, match="2 vectors for gull/c, which has 1"):
        read_vectors(tmp_path / "train" / name)
    (tmp_path / "text" / "gull" / "b.txt").rename(tmp_path / "text" / "gull" / "c.txt")
    assert read_vectors(tmp_path / "train" / name).table.tolist() == table[1:].reshape(4, 3).tolist()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"captions": ["a", "b"], "vectors": [[1.0]]}, "1 vectors for 2 captions"),
        ({"captions": ["a", "b"], "vectors": [[1.0], [np.nan]]}, "'b' is not finite"),
        ({"captions": ["a"], "vectors": [1.0]}, "a row of numbers"),
        ({"captions": np.array(["a"], dtype=object), "vectors": [[1.0]]}, "never loaded"),
        ({"embeddings": [[1.0]]}, "it has embeddings"),
    ],
)
def test_bad_vectors_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "v.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_vectors(tmp_path / "v.npz")


def test_a_run_on_vectors_needs_nothing_but_its_folder(tmp_path, vectors):
    path, captions = vectors
    run = train(tmp_path / "run", settings=SENTENCES_ONLY | {"text.vectors": str(path)})
    picture = mirrorlab.load(run, device="cpu").generate(captions[0])
    path.unlink()
    moved = shutil.move(run, tmp_path / "moved")
    assert mirrorlab.load(moved, device="cpu").generate(captions[0]).tobytes() == picture.tobytes()
    with pytest.raises(InputError, match="no sentence vector for 'a zebra'"):
        mirrorlab.load(moved, device="cpu").generate("a zebra")
    train(moved, recipe=None, steps=2)
    train(tmp_path / "tuned", start_from=moved, recipe=None, stage="encoders")
    assert (tmp_path / "tuned" / "sentence-vectors.safetensors").is_file()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"t2i.generator.refiner": "memory"}, "none for its words, which the generator's attention needs"),
        ({"t2i.generator.losses.damsm": 1.0}, "none for its words, which the damsm loss needs"),
        ({"encoders.losses": {"words": 1.0}}, "DAMSM's word loss"),
        ({"text.vectors": None}, "name it in text.vectors"),
        ({"text.encoder": "bilstm"}, "read only by"),
        ({"scenes": 64}, "has no vector for"),
    ],
)
def test_what_vectors_cannot_serve_is_refused_before_training(tmp_path, vectors, changes, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", settings=SENTENCES_ONLY | {"text.vectors": str(vectors[0])} | changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["google-t5/t5-small", "google/siglip-base-patch16-224"])
@torch.no_grad()
def test_t5_and_siglip_give_each_word_its_own_pieces(model, vocabulary, text):
    from transformers import AutoModel, AutoTokenizer

    encoder = build(vocabulary, "bert", model=model).eval()
    caption = "a chrysanthemum on a sofa"
    tokenizer, network = AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model)
    if "siglip" in model:
        read = network.text_model(**tokenizer([caption], padding="max_length", max_length=64, return_tensors="pt"))
    else:
        read = network.encoder(**tokenizer([caption], return_tensors="pt"))
    counts = [len(tokenizer.tokenize(word)) for word in caption.split()]
    assert counts[1] > 1
    words = torch.stack([pieces.mean(dim=0) for pieces in read.last_hidden_state[0, : sum(counts)].split(counts)])
    sentence = read.pooler_output[0] if "siglip" in model else words.mean(dim=0)
    ours = encoder(text(caption, "one two three four five six"))
    torch.testing.assert_close(ours.words[0, :5], encoder.to_words(words), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(ours.sentence[0], encoder.to_sentence(sentence), atol=1e-4, rtol=1e-4)
    assert not ours.words[0, 5:].any()
