"""The captioner learns on the frozen shared encoders."""

from statistics import fmean

import torch

from mirrorlab.caption.objectives import TERMS, CaptionStep
from mirrorlab.caption.search import beam_search
from mirrorlab.corpus.scenes.faithfulness import judge_captions, things_of
from mirrorlab.eval.captions import score_captions
from mirrorlab.stages.bench import Bench
from mirrorlab.training.job import Components, Job, Phase, weighted
from mirrorlab.training.randomness import steps_per_epoch


def caption_job(bench: Bench) -> Job:
    settings, train, val = bench.settings.caption, bench.pairs("train"), bench.pairs("val")
    text_encoder, trunk = bench.components.trained("text_encoder"), bench.components.trained("trunk")
    captioner, features = bench.components.to_train("captioner"), bench.features(trunk, "train")
    # From the pictures, not the half-precision cache, so that the score is the one `mirrorlab caption` would get.
    held_out = [(batch.rows, trunk(batch.pictures).detach()) for batch in bench.validation_batches()]

    def context_at(step: int) -> CaptionStep:
        batch = bench.batch_at("caption", train, settings.batch, step)
        with torch.no_grad():
            image, sentence = features(batch), text_encoder(batch.text).sentence
        return CaptionStep(captioner(image, batch.text), sentence)

    def validate(networks: Components) -> dict[str, float]:
        said: dict[int, str] = {}
        for rows, image in held_out:
            found = beam_search(networks["captioner"], image, settings.beam, val.max_words, settings.length_penalty)
            said |= {int(row): val.vocabulary.decode(one.ids) for row, one in zip(rows, found, strict=True)}
        references = {row: val.examples[row].captions for row in said}
        figures = {"cider_d": score_captions(said, references, ["cider_d"], intervals=False)["cider_d"].value}
        if bench.data.is_scenes:
            verdicts = judge_captions(list(said.values()), [things_of(val.examples[row]) for row in said])
            figures["oracle_objects"] = fmean(verdicts["caption_objects"])
        return figures

    return Job(
        {"captioner": captioner},
        [Phase("captioner", ["captioner"], weighted("caption.losses", settings.losses, TERMS), settings.optimiser)],
        context_at,
        steps_per_epoch(len(train), settings.batch),
        averaged=["captioner"],
        validate=validate,
        keep_highest="oracle_objects" if bench.data.is_scenes else "cider_d",
    )
