"""Compares text encoders for the default recipe, on validation images, without training a decoder.

Run: python benchmarks/text_encoders.py DATA bilstm subword:intfloat/e5-small-v2 bert:google-t5/t5-small \\
         [--images 300 --captions 1] [--steps 512] [--prior-steps 384] [--caption-steps 384]

With `--recipe NAME --preset SIZE --prior-steps 0`, it measures the encoders of another recipe or size.

Each line is JSON. `damsm` is the R-precision of real images by the encoders. `prior` is that of the codes which a
briefly trained prior draws, by their cosine with the real images' codes; it takes only the summary, which is the same
under every encoder. `cider_d` is the captioner's, `unread` the share of captions that lose a word, and `seconds` is
processor time for the encoders' stage.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mirrorlab.corpus.batches import Text, to_tensor
from mirrorlab.corpus.vocabulary import has_words
from mirrorlab.inference.prompts import Prompts
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import Data, decode, read_splits
from mirrorlab.shared_encoders.damsm import cosines
from mirrorlab.t2i.models.latent.code_stage import real_codes
from mirrorlab.train.create import NewRun
from mirrorlab.train.request import Request
from mirrorlab.train.run import work
from mirrorlab.train.stages.graph import stage_graph
from mirrorlab.training.devices import choose_device, in_precision, keep_freed_memory

SCORED_CAPTIONS = 1000
CHUNK = 64


def request_for(arguments: argparse.Namespace, candidate: str) -> Request:
    encoder, _, model = candidate.partition(":")
    settings = {"text.encoder": encoder, "caption.steps": arguments.caption_steps or 1, "caption.framing": "centre"}
    settings |= {"text.model": model} if model else {}
    system = arguments.recipe, arguments.preset
    return Request(arguments.data, *system, None, arguments.steps, arguments.seed, settings, None, None)


def load(arguments: argparse.Namespace) -> Data:
    """With training images from all over the split."""
    settings = request_for(arguments, "bilstm").resolve(None)[2]
    corpus = read_splits(arguments.data, settings)
    train = corpus.splits["train"]
    rows = np.linspace(0, len(train) - 1, min(arguments.images or len(train), len(train))).round().astype(int)
    kept = [
        replace(train[row], captions=(*filter(has_words, train[row].captions),)[: arguments.captions]) for row in rows
    ]
    return Data(decode(replace(corpus, splits={**corpus.splits, "train": kept}), settings.size, quiet=True))


def r_precision(similarity: Tensor, labels: np.ndarray) -> float:
    """Of [images, captions]: the exact chance that an image's own caption beats 99 of other images or classes."""
    others = torch.from_numpy(labels[:, None] != labels)
    beaten = ((similarity < similarity.diag()[:, None]) & others).sum(dim=1) / others.sum(dim=1)
    return round(100 * (beaten**99).mean().item(), 1)


def train_prior(context: StageContext, steps: int) -> torch.nn.Module:
    prior = context.components.built("generator").prior
    text_encoder, codes = context.components.trained("text_encoder"), real_codes(context)
    train, own = context.pairs("train").without_images(), prior.settings.optimiser
    optimiser = torch.optim.AdamW(prior.parameters(), own.rate, own.betas, weight_decay=own.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 20, 2 - 2 * step / steps, 1))
    for step in range(steps):
        batch = context.batch_at("prior", train, prior.settings.batch, step)
        text = text_encoder(batch.text)
        with in_precision(train.device, "auto"):
            loss = prior.flow_loss(codes.at(batch.rows).regions[:, 0], text)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return prior


def measure(arguments: argparse.Namespace, candidate: str, data: Data, folder: Path) -> dict[str, object]:
    request = request_for(arguments, candidate)
    run = NewRun(*request.resolve(None), request.origin(None)).create(folder, arguments.data, data)
    context = StageContext(Components(run, choose_device()), data, quiet=True)
    graph, part, device = stage_graph(run.settings), context.components.trained, context.components.device
    if not run.settings.encoders.augments:
        context.features(context.components.built("trunk"), "train")
    started = time.process_time()
    work(context, [graph["encoders"]], time.monotonic(), report=False)
    figures: dict[str, object] = {"encoder": candidate, "seconds": round(time.process_time() - started)}

    val, prompts = context.pairs("val"), Prompts(context.components, run.settings.text.max_words)
    each = -(-SCORED_CAPTIONS // len(val))
    pairs = [(row, text) for row, one in enumerate(val.examples) for text in [*filter(has_words, one.captions)][:each]]
    rows, captions = [row for row, _ in pairs], [text for _, text in pairs]
    labels = np.array([val.examples[row].label if val.has_classes else row for row in rows])
    unread = [part("text_encoder").unread(run.vocabulary.encode(text, prompts.max_words).unknown) for text in captions]
    cleaned = prompts.clean(captions, warn=False)
    texts: list[Text] = [prompts.text(cleaned[start : start + CHUNK]) for start in range(0, len(cleaned), CHUNK)]
    with torch.no_grad():
        read = [part("text_encoder")(text) for text in texts]
        images = [part("trunk")(chunk) for chunk in to_tensor(np.array(val.pixels), device).split(CHUNK)]
        seen = torch.cat([part("damsm").to_whole(image.pooled) for image in images])[rows]
    figures["unread"] = round(100 * float(np.mean([bool(words) for words in unread])), 1)
    figures["damsm"] = r_precision(cosines(seen, torch.cat([text.sentence for text in read])).cpu(), labels)

    if arguments.prior_steps:
        work(context, [graph["code"]], time.monotonic(), report=False)
        torch.manual_seed(arguments.seed)
        prior = train_prior(context, arguments.prior_steps)
        shape, summary = (prior.settings.sampling_steps, prior.code.width), slice(prior.code.summary)
        with torch.no_grad():
            real = torch.cat([part("code_encoder")(image) for image in images])[rows]
            with in_precision(device, "auto"):
                noises = (torch.randn(len(text.mask), *shape, device=device) for text in read)
                drawn = torch.cat(
                    [prior.sample(*two, prior.settings.guidance)[0] for two in zip(read, noises, strict=True)]
                )
        figures["prior"] = r_precision(cosines(real[:, summary], drawn[:, summary]).cpu(), labels)
    if arguments.caption_steps:
        work(context, [graph["caption"]], time.monotonic(), report=False)
        figures["cider_d"] = round(100 * run.stage("caption").result["validation/cider_d"], 1)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("candidates", nargs="+", metavar="ENCODER[:MODEL]")
    parser.add_argument("--images", type=int, help="training images; by default all")
    parser.add_argument("--captions", type=int, help="of each; by default all")
    parser.add_argument("--steps", type=int, default=512, help="of the encoders")
    parser.add_argument("--prior-steps", type=int, default=384)
    parser.add_argument("--caption-steps", type=int, default=384)
    parser.add_argument("--recipe")
    parser.add_argument("--preset", default="laptop")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    keep_freed_memory()
    data = load(arguments)
    for candidate in arguments.candidates:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(measure(arguments, candidate, data, Path(folder))), flush=True)


if __name__ == "__main__":
    main()
