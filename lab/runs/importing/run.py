"""Turning the official checkpoints of DAMSM, StackGAN++, AttnGAN, DM-GAN, MirrorGAN and DF-GAN into a run."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import key_of
from mirrorlab.corpus.vocabulary import SPECIALS, Vocabulary
from mirrorlab.runs.checks import check_combination
from mirrorlab.runs.components import Components
from mirrorlab.runs.folder import VECTORS, DataRecord, Index, Run, StageRecord, sole_writer, vacant
from mirrorlab.runs.importing.converting import convert
from mirrorlab.runs.importing.files import GENERATOR, IMAGE, TEXT, Network, sort_files
from mirrorlab.runs.importing.system import ATTENDING, System, recognise
from mirrorlab.runs.importing.words import Words, check_words, read_words
from mirrorlab.runs.recipes import load_recipe, merged, nested
from mirrorlab.runs.settings import RunSettings, parse_settings
from mirrorlab.shared_encoders.text.vectors import SentenceVectors, read_vectors


def import_checkpoints(
    files: Sequence[Path],
    out: Path,
    *,
    vectors: Path | None = None,
    tiled_mask: bool = False,
    align_corners: bool | None = None,
) -> Path:
    """Each file is recognised by its contents. Nothing is written until all of them are known to fit together."""
    _refuse_occupied(out)
    networks, captions = sort_files(files)
    system = recognise(networks, vectors)
    settings = _settings(system, tiled_mask)
    if align_corners is not None and IMAGE not in networks:
        log.warning("--align-corners and --no-align-corners have no effect without DAMSM's image encoder.")
    words = _words(networks, captions)
    table = None if vectors is None else read_vectors(vectors)
    if table and table.width != settings.text.width:
        reader = networks[GENERATOR].path
        raise InputError(f"{reader} reads vectors of {settings.text.width} numbers, but {vectors} has {table.width}.")
    listed = words.by_id if words else Vocabulary.build(table.captions if table else ()).words
    index = Index(
        recipe=system.recipe,
        preset=system.preset,
        settings=settings,
        data=DataRecord(path=None, format="none", fingerprint="", pictures={}),
        vocabulary=[*SPECIALS, *(word for word in listed if word not in SPECIALS)],
        tokenizer="attngan" if words else "mirrorlab",
        imported={path.name: _sha256(path) for path in (*files, vectors) if path},
    )
    if IMAGE in networks:
        index.stages.append(StageRecord(name="encoders", key=key_of(index.imported), done=True))
    run = Run(out, index)
    aligned = system.recipe == "dmgan" if align_corners is None else align_corners
    _write(run, convert(run, system, networks, words, aligned), table)
    _tell(run, system)
    return out


def _refuse_occupied(out: Path) -> None:
    if not vacant(out):
        raise InputError(f"{out} already holds something, so it is left alone. Name a new folder with --out.")


def _settings(system: System, tiled_mask: bool) -> RunSettings:
    if tiled_mask and system.recipe not in ATTENDING:
        raise InputError(f"--tiled-mask changes attention to words, which {system.recipe} does not have.")
    changes = system.settings | ({"t2i.generator.tiled_mask": True} if tiled_mask else {})
    settings = parse_settings(merged(load_recipe(system.recipe).values(system.preset), nested(changes)))
    check_combination(settings)
    return settings


def _words(networks: Mapping[str, Network], captions: Path | None) -> Words | None:
    if TEXT not in networks:
        if captions:
            raise InputError(f"StackGAN++ has no word list. Leave out {captions}.")
        return None
    if captions is None:
        raise InputError(f"{networks[TEXT].path} does not list its words. Add the captions.pickle that came with it.")
    words = read_words(captions)
    check_words(words, networks[TEXT])
    return words


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write(run: Run, components: Mapping[str, Mapping[str, Tensor]], vectors: SentenceVectors | None) -> None:
    """The index comes last, so the folder is no run until it is whole."""
    with sole_writer(run.path):
        _refuse_occupied(run.path)
        try:
            for name, weights in components.items():
                run.save_weights(name, weights)
            if vectors:
                vectors.save(run.path / VECTORS)
                looker = Components(run, torch.device("cpu")).built("text_encoder")
                run.save_weights("text_encoder", looker.state_dict())
            run.save()
        except BaseException:
            shutil.rmtree(run.weights_path("generator").parent, ignore_errors=True)
            (run.path / VECTORS).unlink(missing_ok=True)
            raise


def _tell(run: Run, system: System) -> None:
    settings = run.settings
    words = f"{len(run.vocabulary) - len(SPECIALS):,} words"
    if not run.holds("generator"):
        log.info("Imported DAMSM, with %s. `mirrorlab run DATA --encoders %s` trains on it.", words, run.path)
        return
    widths = ", ".join(map(str, settings.t2i.generator.widths))
    log.info("Imported %s: %d px, widths %s, %s.", system.recipe, settings.size, widths, words)
    if not run.holds("discriminator"):
        log.info("No discriminator was given, so further training starts with a fresh one.")
    if not run.holds("damsm") and settings.text.vectors is None:
        log.warning("Without DAMSM's image encoder, this run gets no DAMSM scores and trains only with --start-from.")
