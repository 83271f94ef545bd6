"""Every user of a pretrained network refuses one that is not whole, and gives the true cause."""

import json
import shutil

import pytest
import transformers
from safetensors.torch import load_file, save_file

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.shared_encoders.hub import Source, WeightsUnavailable
from mirrorlab.shared_encoders.image import BackboneSettings
from mirrorlab.shared_encoders.image.transformers import TransformersBackbone
from mirrorlab.shared_encoders.text import TextSettings
from mirrorlab.shared_encoders.text.bert import Bert
from mirrorlab.shared_encoders.text.word_vectors import word_vectors

SMALL = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijkl"]
TEXT_USERS = [
    lambda folder: Bert(TextSettings(encoder="bert", model=str(folder)), Vocabulary.build(["a b"], 1)),
    lambda folder: word_vectors(str(folder), ["a"], 4),
]


@pytest.fixture
def bert(tmp_path):
    folder = tmp_path / "bert"
    transformers.BertModel(transformers.BertConfig(vocab_size=len(WORDS), **SMALL)).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS), encoding="utf-8")
    return folder


def drop(folder, part):
    tensors = load_file(folder / "model.safetensors")
    save_file({k: v.clone() for k, v in tensors.items() if part not in k}, folder / "kept", {"format": "pt"})
    (folder / "kept").replace(folder / "model.safetensors")


@pytest.mark.parametrize("use", TEXT_USERS)
def test_a_text_model_may_lack_only_its_pooler(use, bert):
    drop(bert, "pooler")
    use(shutil.copytree(bert, bert.with_name("whole")))
    drop(bert, "intermediate")
    with pytest.raises(InputError, match=r"not a whole BertModel: it lacks 2 of .*intermediate"):
        use(bert)


@pytest.mark.parametrize("use", TEXT_USERS)
def test_a_text_model_without_its_tokenizer_is_refused(use, bert):
    (bert / "vocab.txt").unlink()
    with pytest.raises(InputError, match="cannot be loaded"):
        use(bert)


@pytest.mark.parametrize("kind", ["vit", "bart"])
def test_a_text_encoder_of_another_kind_is_refused_by_its_configuration(kind, tmp_path):
    transformers.AutoConfig.for_model(kind).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=f"is a {kind} model, whose text encoder cannot"):
        TEXT_USERS[0](tmp_path)


def test_a_backbone_with_missing_layers_is_refused(tmp_path):
    transformers.ViTModel(transformers.ViTConfig(image_size=16, patch_size=8, **SMALL)).save_pretrained(tmp_path)
    drop(tmp_path, "layernorm_after")
    with pytest.raises(InputError, match="not a whole ViTModel"):
        TransformersBackbone(BackboneSettings(name=f"transformers:{tmp_path}"), 16)


def test_a_model_that_is_on_the_machine_is_never_called_missing(on_hub, bert):
    (bert / "config.json").write_text(json.dumps({"model_type": "unheard-of"}), encoding="utf-8")
    on_hub("someone/odd", bert)
    with pytest.raises(WeightsUnavailable, match=r"someone/odd cannot be loaded: .*unheard-of"):
        Source("someone/odd", download=False).config()
    with pytest.raises(WeightsUnavailable, match="someone/other is not on this machine"):
        Source("someone/other", download=False).config()


def test_a_missing_library_is_named_in_a_whole_sentence(on_hub, bert):
    def load(*_, **__):
        raise ImportError(f"\nThis tokenizer requires the\nSentencePiece library. Look at {'the page ' * 40}for more.")

    on_hub("someone/bert", bert)
    with pytest.raises(WeightsUnavailable, match=r"loaded: This tokenizer requires the SentencePiece library\.$"):
        Source("someone/bert", download=False).load(load)
