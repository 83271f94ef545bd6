"""Frozen pretrained vectors for any word, whether or not the training captions use it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mirrorlab.shared_encoders.hub import Source
from mirrorlab.shared_encoders.image.features import standardise
from mirrorlab.shared_encoders.text.glove import Glove

Lookup = Callable[[str], Tensor | None]
WAY_OUT = "caption.vectors takes a GloVe file, or a BERT-like model's hub name or folder."


def _of_glove(path: Path) -> tuple[Lookup, int]:
    glove = Glove(path)
    return lambda word: None if (vector := glove.vector(word)) is None else torch.from_numpy(vector), glove.width


def _of_bert(source: str) -> tuple[Lookup, int]:
    """A word is the mean of its pieces' input embeddings."""
    from transformers import AutoModel

    model = Source(source, WAY_OUT)
    config = model.config()
    if not hasattr(config, "vocab_size"):
        raise model.refusal(f"is a {config.model_type} model, not a text model.")
    tokenizer = model.tokenizer(config.vocab_size, add_prefix_space=True)
    pieces = model.model(AutoModel, unused="pooler.").get_input_embeddings().weight.detach()
    pieces = pieces - pieces.mean(dim=0)

    def lookup(word: str) -> Tensor | None:
        ids = tokenizer(word, add_special_tokens=False)["input_ids"]
        return pieces[ids].mean(dim=0) if ids and tokenizer.unk_token_id not in ids else None

    return lookup, pieces.shape[1]


@lru_cache(maxsize=1)
def _opened(source: str, version: int) -> tuple[Lookup, int]:
    path = Path(source)
    return _of_glove(path) if path.is_file() or path.suffix in (".txt", ".vec") else _of_bert(source)


def rotation(inputs: int, outputs: int) -> Tensor:
    """[inputs, outputs], fixed and orthogonal: angles stay as they are, or nearly so where it narrows."""
    side = max(inputs, outputs)
    random = np.random.RandomState(0)  # a stream that never changes
    basis, triangle = np.linalg.qr(random.standard_normal((side, side)))
    return torch.tensor((basis * np.sign(triangle.diagonal()))[:inputs, :outputs], dtype=torch.float32)


def word_vectors(source: str, words: Sequence[str], width: int) -> Tensor:
    """[len(words), width], standardised. A phrase is the mean of its words; what the source lacks is zero."""
    lookup, own_width = _opened(source, Path(source).stat().st_mtime_ns if Path(source).exists() else 0)
    table = torch.zeros(len(words), own_width)
    for row, phrase in enumerate(words):
        if found := [vector for vector in map(lookup, phrase.split()) if vector is not None]:
            table[row] = torch.stack(found).mean(dim=0)
    return standardise(torch.nn.functional.normalize(table, dim=1) @ rotation(own_width, width) * own_width**0.5)
