"""`mirrorlab score captions`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mirrorlab.cli.data_options import read_options
from mirrorlab.cli.options import Overwrite, Plugins
from mirrorlab.cli.output import print_json, print_scores
from mirrorlab.common.errors import InputError, log
from mirrorlab.common.outputs import Outputs
from mirrorlab.eval.metric import SIMILARITY, by_name, caption_metrics, caption_sets
from mirrorlab.eval.score import Score, scores_to_json

if TYPE_CHECKING:
    from mirrorlab.corpus.options import ReadOptions
    from mirrorlab.eval.captions import Difference

METRICS = (
    f"Among {', '.join(metric.key for metric in caption_metrics())}; "
    f"or the groups {', '.join(caption_sets())}. By default coco."
)


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def command(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="One caption an image: JSON, CSV and the like.")],
    references: Annotated[
        Path | None, typer.Argument(metavar="[REFERENCES]", help="An annotation file, or a data set's folder.")
    ] = None,
    metrics: Annotated[list[str] | None, _option("A,B", METRICS)] = None,
    images: Annotated[Path | None, _option("DIR", "The images; adds CLIPScore and RefCLIPScore.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores with their protocols.")] = False,
    people: Annotated[bool, typer.Option(help="Also score people's captions, one held out an image.")] = False,
    against: Annotated[Path | None, _option("FILE", "Another system's results, for paired tests.")] = None,
    per_picture: Annotated[Path | None, _option("FILE", "Write each image's scores as JSON.")] = None,
    domains: Annotated[Path | None, _option("FILE", "A nocaps file; adds in-, near- and out-of-domain scores.")] = None,
    split: Annotated[str | None, _option("NAME", "Use only this split of the references.")] = None,
    pair_by: Annotated[str | None, _option("id|file", "What the results' keys are, where both would fit.")] = None,
    tokenizer: Annotated[
        str | None, _option("NAME", "ptb, words, characters, jieba or spaces. Default: by language.")
    ] = None,
    frequencies: Annotated[Path | None, _option("FILE", "Saved document frequencies for CIDEr.")] = None,
    save_frequencies: Annotated[Path | None, _option("FILE", "Save those of all the references.")] = None,
    training: Annotated[Path | None, _option("DATA", "The training captions, for the metric novel.")] = None,
    meteor_data: Annotated[Path | None, _option("DIR", "A METEOR 1.5 folder. Default: pycocoevalcap's.")] = None,
    spice_jar: Annotated[Path | None, _option("FILE", "spice-1.0.jar. Default: pycocoevalcap's.")] = None,
    weights: Annotated[str | None, _option("NAME|DIR", "The CLIP model for --images.")] = None,
    device: Annotated[str | None, _option("NAME", "Where CLIP runs. Default: the best device present.")] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The seed of intervals and paired tests.")] = 0,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="How to read the files: data.KEY for REFERENCES, results.KEY for RESULTS, training.KEY for "
            "--training; such as results.caption_column=NAME. May be repeated.",
            show_default=False,
        ),
    ] = None,
    overwrite: Overwrite = False,
    plugins: Plugins = None,
) -> None:
    """Score captions against references, on the COCO toolkit's scale: papers multiply by 100."""
    from mirrorlab.corpus.loading.annotations import read_annotated
    from mirrorlab.eval.captions import document_frequencies, files, ids
    from mirrorlab.eval.captions.domains import domain_table, read_domains
    from mirrorlab.eval.captions.scoring import Options, Scoring

    inputs = [results, references, against, frequencies, training, domains, images, meteor_data, spice_jar]
    outputs = Outputs(
        [per_picture, save_frequencies],
        inputs=inputs,
        overwrite=overwrite,
        option="--per-picture or --save-frequencies",
    )
    reading = _reading_options(settings or [])
    _warn_of_idle("REFERENCES", references, {f"data.{key}": True for key in reading["data"].model_fields_set})
    _warn_of_idle("REFERENCES", references, {"--pair-by": pair_by})
    _warn_of_idle("--training", training, {f"training.{key}": True for key in reading["training"].model_fields_set})
    _warn_of_idle("--images", images, {"--weights": weights, "--device": device})
    _warn_of_idle("--per-picture or --save-frequencies", per_picture or save_frequencies, {"--overwrite": overwrite})
    if references is None and (save_frequencies or people or split):
        raise InputError("--save-frequencies, --people and --split need REFERENCES.")
    asked = _text_metrics(metrics, images)
    if asked == [] and (against or per_picture or domains):
        raise InputError("--against, --domains and --per-picture do not cover CLIPScore; name another metric too.")
    if asked == []:
        for_text = {
            "--people": people,
            "--frequencies": frequencies,
            "--training": training,
            "--tokenizer": None if save_frequencies else tokenizer,
            "--meteor-data": meteor_data,
            "--spice-jar": spice_jar,
        }
        _warn_of_idle("a metric other than CLIPScore", None, for_text)
    groups = read_domains(domains) if domains else None
    others = [path for path in (references, training) if path]
    systems = [files.read_results(path, reading["results"], others) for path in (results, against) if path]
    captions = [system.captions for system in systems]
    annotated = files.read_references(references, split, reading["data"], systems) if references else None
    truth = annotated.captions if annotated else None
    if annotated:
        captions = [ids.with_reference_ids(system.captions, annotated, reading["data"], pair_by) for system in systems]
        files.check_not_copied(systems[0], captions[0], annotated)
        if (scored := len(captions[0])) < len(annotated.captions):
            log.warning("Only %d of the references' %d images have a result to score.", scored, len(annotated.captions))
        if save_frequencies:
            counted = document_frequencies(annotated.captions, tokenizer, keep_markup=True)
            outputs.write(save_frequencies, counted.as_json())
    ours = captions[0]
    options = Options(tokenizer=tokenizer, frequencies=frequencies, meteor_data=meteor_data, spice_jar=spice_jar)
    options["keep_markup"] = True  # reading has taken out all that was not to be kept
    if training:
        seen = read_annotated(training, "train", reading["training"], [system.path for system in systems])
        options["training"] = [text for group in seen.captions.values() for text in group]
    image_files = ids.images_of(list(ours), images, annotated) if images else None
    scoring = None if asked == [] else Scoring.of(ours, truth, asked, options)

    paired = scoring.against(captions[1], seed) if scoring and against else None
    scores = scoring.scores(intervals=True, people=people, seed=seed) if scoring else {}
    if image_files:
        scores |= _clip_scores(image_files, ours, truth, weights, device, needed=not scores)
    parts = scoring.by_group(groups, seed) if scoring and groups is not None else {}
    _print(scores | parts if as_json else scores, paired, as_json)
    if parts and not as_json:
        print("\n" + domain_table({name: score.value for name, score in (scores | parts).items()}))
    if scoring and per_picture:
        outputs.write_json(per_picture, {"version": 1, "pictures": scoring.each(ours)})


def _reading_options(settings: Sequence[str]) -> dict[str, "ReadOptions"]:
    assignments: dict[str, list[str]] = {"data": [], "results": [], "training": []}
    for setting in settings:
        prefix = setting.strip().partition(".")[0]
        assignments.get(prefix, assignments["data"]).append(setting)
    return {prefix: read_options(own, prefix) for prefix, own in assignments.items()}


def _warn_of_idle(needed: str, given: object, options: Mapping[str, object]) -> None:
    """Names those of `options` that have a value, unless what they need is given."""
    for name, value in options.items():
        if value and not given:
            log.warning("%s has no effect without %s.", name, needed)


def _text_metrics(metrics: Sequence[str] | None, images: Path | None) -> list[str] | None:
    """The names other than CLIPScore's, checked before anything slow starts; None for the default."""
    from mirrorlab.eval.captions.scorer import choose_metrics

    if not metrics:
        return None
    names = ",".join(metrics).split(",")
    of_images = {name for name, metric in by_name().items() if metric.group == SIMILARITY}
    others = [name for name in names if name.strip().lower() not in of_images]
    if others != names and images is None:
        raise InputError("CLIPScore needs the images: add --images DIR.")
    if others:
        choose_metrics(others, has_training=True)
    return others


def _clip_scores(
    images: Sequence[Path],
    results: Mapping[str, str],
    references: Mapping[str, Sequence[str]] | None,
    weights: str | None,
    device: str | None,
    needed: bool,
) -> dict[str, Score]:
    from mirrorlab.eval.images import WeightsUnavailable, clip_scores

    groups = [references[name] for name in results] if references else None
    try:
        return clip_scores(images, list(results.values()), groups, weights=weights, device=device)
    except WeightsUnavailable as error:
        if needed:
            raise
        log.warning("Leaving out CLIPScore. %s", error)
        return {}


def _print(scores: Mapping[str, Score], paired: Mapping[str, "Difference"] | None, as_json: bool) -> None:
    if as_json:
        tests = {} if paired is None else {"paired": {name: asdict(gap) for name, gap in paired.items()}}
        print_json(scores_to_json(scores) | tests)
        return
    print_scores(scores, as_json=False)
    if paired:
        print("\nRESULTS less the other system:")
        width = max(map(len, scores))
        for name, gap in paired.items():
            low, high = gap.interval
            print(f"{name:<{width}}  {gap.value:+10.4f}  [{low:+.4f}, {high:+.4f}]  p = {gap.p_value:.4f}")
    for name, score in scores.items():
        if "stages" in score.protocol:
            log.info("%s is %s; stages: %s.", name, score.protocol["variant"], ", ".join(score.protocol["stages"]))
    log.info(
        "Brackets hold 95% intervals. Papers multiply BLEU, METEOR, ROUGE and CIDEr by 100; their CIDEr is cider_d."
    )
