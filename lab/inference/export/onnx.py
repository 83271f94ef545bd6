"""Text encoder and generator as one ONNX graph, for one image a call."""

import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import UNKNOWN
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.shared_encoders.text import TEXT_ENCODERS

MOST_ERROR = 1  # in levels of 255, between torch's image and onnxruntime's


class TextToImage(nn.Module):
    def __init__(self, text_encoder: nn.Module, generator: nn.Module) -> None:
        super().__init__()
        self.text_encoder = text_encoder
        self.generator = generator

    def forward(self, words: Tensor, noise: Tensor) -> Tensor:
        """Word ids [1, T], padded with 0, and noise [1, N], to pixels [1, H, W, 3]."""
        text = Text(words, (), words.new_ones(1, dtype=torch.bool))
        image = self.generator(self.text_encoder(text), noise).images[-1]
        return ((image + 1) * 127.5).round().clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1)


def as_onnx(pipeline: Pipeline) -> bytes:
    """It is checked against torch on other inputs than it was traced with."""
    _check(pipeline)
    log.info("Tracing the graph. This can take minutes, since each sampling step of a prior becomes part of it.")
    import onnxruntime

    prompts = pipeline.prompts
    text_encoder, vocabulary = pipeline.components.trained("text_encoder").by_ids(prompts.vocabulary)
    network = TextToImage(text_encoder, pipeline.generation.generator)
    known = prompts.vocabulary.words[UNKNOWN + 1 :]
    traced, other = (
        (prompts.text([" ".join(known[:count])]).padded(prompts.max_words).ids, pipeline.generation.noise([count]))
        for count in (prompts.max_words, 2)
    )
    with _quiet_exporter(), torch.no_grad():
        program = torch.onnx.export(
            network.eval(), traced, input_names=["words", "noise"], output_names=["pixels"], dynamo=True, verbose=False
        )
        expected = network(*other).cpu().numpy()
    assert program is not None
    graph = program.model_proto
    _clear_annotations(graph)
    graph.metadata_props.add(key="vocabulary", value=json.dumps(vocabulary.words))
    components = pipeline.components
    if components.snapshot and "generator" not in components.changed():
        graph.metadata_props.add(key="step", value=str(components.snapshot.step))
    content: bytes = graph.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (pixels,) = session.run(None, {"words": other[0].cpu().numpy(), "noise": other[1].cpu().numpy()})
    if (error := abs(pixels.astype(int) - expected).max()) > MOST_ERROR:
        raise InputError(f"This generator does not survive the export: onnxruntime's image is {error} levels off.")
    return content


def _clear_annotations(message: Any) -> None:
    """At every level of an ONNX message, also in functions and subgraphs: their stack traces hold paths."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in value if isinstance(value, Sequence) else [value]:
                _clear_annotations(part)


def _check(pipeline: Pipeline) -> None:
    settings = pipeline.settings
    if not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise InputError('ONNX needs the extra `onnx`: pip install ".[onnx]" in mirrorlab\'s folder.')
    if pipeline.generation.generator.needs:
        raise InputError(f"ONNX export takes generators of one caption; {settings.t2i.generator.kind!r} needs more.")
    if not TEXT_ENCODERS[settings.text.encoder].reads_embeddings:
        raise InputError(
            f"ONNX export takes text.encoder=bilstm or subword, which read word ids; not {settings.text.encoder}."
        )
    if pipeline.device.type != "cpu":
        raise InputError('ONNX is exported on the CPU. Load the model with device="cpu".')


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    with ExitStack() as restore, warnings.catch_warnings(action="ignore"):
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
