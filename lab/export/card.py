"""The model card of a folder for the Hugging Face Hub."""

from collections.abc import Iterator

from mirrorlab.corpus.io.text import read_stored_json
from mirrorlab.eval.comparison.escaping import markdown
from mirrorlab.ratings.scores import PREFIX
from mirrorlab.report.files import NUMBERS
from mirrorlab.runs.folder import Run


def model_card(run: Run, name: str, changed: bool) -> str:
    """Weights that were `changed` since the run stored them no longer have its scores."""
    index = run.index
    draws = run.holds("generator")
    task = "text-to-image" if draws else "image-to-text" if run.holds("captioner") else "feature-extraction"
    counts = ", ".join(f"{count:,} {split}" for split, count in index.data.pictures.items())
    steps = ", ".join(f"{record.name} {record.step:,}" for record in index.stages if record.step)
    parent = index.started_from or index.encoders_from
    facts = {
        "Recipe": f"{index.recipe}, preset {index.preset}, {run.settings.size} px",
        "Data": counts and f"{index.data.format}; images: {counts}",
        "Steps": steps,
        "Started from": parent,
        "Pretrained networks, downloaded when needed": ", ".join(index.pretrained),
        "Changed": changed and "its weights are not the run's last, so the run's scores do not apply",
    }
    uses = [
        *['model.generate("a caption like those of its data").save("image.png")'] * draws,
        *['print(model.caption("image.png"))'] * run.holds("captioner"),
    ]
    lines = [
        *("---", "library_name: mirrorlab", f"pipeline_tag: {task}", "---", "", f"# {markdown(name)}", ""),
        *("```python", "import mirrorlab", "", 'model = mirrorlab.load("OWNER/NAME")  # or this folder', *uses, "```"),
        *("", "## Training", ""),
        *(f"- {label}: {markdown(fact)}" for label, fact in facts.items() if fact),
        *(() if changed else _scores(run)),
        *("", "## Limits", "", "It knows only its data's words and images, whose terms apply to it too."),
    ]
    return "\n".join(lines) + "\n"


def _scores(run: Run) -> Iterator[str]:
    if not (run.index.reported and (run.path / NUMBERS).is_file()):
        return
    yield from ("", "## Scores", "", "On the data's test split, by the protocol `mirrorlab`.", "")
    yield from ("| Score | Value | Real |", "|---|---:|---:|")
    for name, score in read_stored_json(run.path / NUMBERS)["scores"].items():
        if name.startswith(PREFIX):
            continue
        flag = " (its judge took part in training)" if score["protocol"].get("judge_in_training") else ""
        real = f"{score['real']:.4g}" if "real" in score else ""
        yield f"| {markdown(name)}{flag} | {score['value']:.4g} | {real} |"
