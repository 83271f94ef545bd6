"""An image-to-text model of the transformers library, used as it is or fine-tuned."""

import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.caption.attention import per_caption
from mirrorlab.caption.captioner import (
    Caption,
    Captioner,
    CaptionerOutput,
    CaptionerSpec,
    Decoding,
    per_token,
    register_captioner,
)
from mirrorlab.caption.settings import CaptionOptions
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import detokenize
from mirrorlab.shared_encoders.hub import Source, quiet_transformers
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.image.transformers import pixel_statistics
from mirrorlab.shared_encoders.pretrained import Pretrained, Tuned
from mirrorlab.training.settings import Fraction

WAY_OUT = "caption.pretrained takes the hub name or folder of an image-to-text model, with its tokenizer and processor."
NEEDS_A_PROMPT = "is not a model that captions an image without a prompt."
TOKENS_A_WORD = 2


def _first_set(name: str, *configs: Any) -> int | None:
    values = [value for config in configs if (value := getattr(config, name, None)) is not None]
    return next((value[0] if isinstance(value, list) else value for value in values), None)


@register_captioner("pretrained")
class PretrainedCaptioner(Captioner):
    """For models that caption without a prompt: vision encoder-decoders, BLIP and GIT. It keeps their own tokens."""

    reads_images = True
    trains_backbone = False
    tunable = True
    mean: Tensor
    std: Tensor

    class Options(CaptionOptions):
        pretrained: str = "Salesforce/blip-image-captioning-base"
        """The Hub name or folder of the pretrained captioner."""
        smoothing: Fraction = 0.0

    def __init__(self, settings: Options, spec: CaptionerSpec) -> None:
        from transformers import AutoModelForImageTextToText

        super().__init__(settings, spec)
        source = Source(settings.pretrained, WAY_OUT)
        config = source.config()
        self.size = _first_set("image_size", getattr(config, "encoder", None), getattr(config, "vision_config", None))
        # This much is known before the weights are fetched.
        if self.size is None or _first_set("image_token_id", config) is not None:
            raise source.refusal(NEEDS_A_PROMPT)
        network = source.model(AutoModelForImageTextToText, unused="pooler.")
        self.tokenizer = source.tokenizer(config.get_text_config(decoder=True).vocab_size)
        statistics = pixel_statistics(source.image_processor())
        for name, values in zip(("mean", "std"), statistics, strict=True):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        decoder_config, text_config = (getattr(config, name, None) for name in ("decoder", "text_config"))
        configs = config, network.generation_config, decoder_config, text_config
        self.first = _first_set("decoder_start_token_id", *configs)
        self.first = _first_set("bos_token_id", *configs) if self.first is None else self.first
        self.last = _first_set("sep_token_id", text_config) or _first_set("eos_token_id", *configs, self.tokenizer)
        if None in (self.first, self.last):
            raise source.refusal(NEEDS_A_PROMPT)
        reads_decoder_ids = "decoder_input_ids" in inspect.signature(network.forward).parameters
        self.ids_name = "decoder_input_ids" if reads_decoder_ids else "input_ids"
        self.model = (
            Tuned(network) if settings.tune else Pretrained(settings.pretrained, network, unused="encoder.pooler.")
        )

    @staticmethod
    def learns(settings: Options) -> bool:
        return settings.tune

    def _pixels(self, image: ImageFeatures) -> Tensor:
        assert image.images is not None and self.size is not None
        images = F.interpolate(image.images, self.size, mode="bilinear", antialias=image.images.shape[-1] > self.size)
        return ((images + 1) / 2 - self.mean) / self.std

    def _read(self, image: ImageFeatures, rows: list[list[int]]) -> CaptionerOutput:
        length = max(map(len, rows))
        device = self.mean.device
        ids = torch.tensor([[self.first, *row, *[self.last] * (length - len(row))] for row in rows], device=device)
        mask = torch.tensor([[place < len(row) for place in range(length)] for row in rows], device=device)
        inputs = {"pixel_values": per_caption(self._pixels(image), ids), self.ids_name: ids[:, :-1]}
        with quiet_transformers():
            logits = self.model(**inputs).logits[:, -length:].float().mT  # GIT's begin with the image's patches
        smoothing = self.settings.smoothing * self.training
        nll, loss = (F.cross_entropy(logits, ids[:, 1:], reduction="none", label_smoothing=s) for s in (0.0, smoothing))
        return CaptionerOutput(nll * mask, loss * mask, mask)

    def forward(self, image: ImageFeatures, text: Text) -> CaptionerOutput:
        pieces = self.tokenizer(list(map(detokenize, text.words)), add_special_tokens=False)["input_ids"]
        ended = zip(pieces, text.whole.tolist(), strict=True)
        rows: list[list[Any]] = [[*ids, self.last] if whole else ids for ids, whole in ended]
        return self._read(image, rows)

    @torch.no_grad()
    def describe(self, image: ImageFeatures, decoding: Decoding) -> list[Caption]:
        options: dict[str, Any] = {"do_sample": False, "num_beams": decoding.beam}
        if decoding.temperature is not None:
            options = {"do_sample": True, "num_beams": 1, "temperature": decoding.temperature, "top_k": 0}
        elif decoding.beam > 1:
            options["length_penalty"] = decoding.length_penalty
        if self.ids_name == "decoder_input_ids":
            options |= {"decoder_start_token_id": self.first, "eos_token_id": self.last, "pad_token_id": self.last}
        with quiet_transformers():
            said = self.model.network.generate(
                pixel_values=self._pixels(image),
                max_new_tokens=TOKENS_A_WORD * decoding.max_words,
                min_new_tokens=1,
                **options,
            )[:, 1:].tolist()
        rows = [row[: row.index(self.last) + 1] if self.last in row else row for row in said]
        totals = self._read(image, rows).nll.sum(dim=1).tolist()
        return [
            Caption(self.tokenizer.decode(row, skip_special_tokens=True).split(), per_token(-total, len(row)))
            for row, total in zip(rows, totals, strict=True)
        ]
