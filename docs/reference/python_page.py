"""The page of the Python interface, from its docstrings."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import mirrorlab

HEAD = """# Python

```python
import mirrorlab

folder = mirrorlab.run("my-folder", "runs/mine", minutes=30, settings={"t2i.batch": 32})
model = mirrorlab.load(folder)
model.generate("a yellow flower with long petals", seed=1).save("flower.png")
print(model.caption(["flower.png", "photo.jpg"]))
```

The names on this page, the commands and the stored formats keep working from one release to the next. Every \
submodule is internal. Defaults may improve; a stored run keeps its own settings.

Warnings and notices go to the logger `mirrorlab`. Importing the package loads no torch and changes nothing in the \
process, and training leaves torch's random state as it found it. `mirrorlab.__version__` is the release.
"""
SECTIONS = {
    "Training and using a run": "run Validation load Model CaptionText Round caption_files evaluate experiment "
    "InputError",
    "Your own parts": "register_generator Generator Generated register_discriminator Discriminator Head "
    "register_captioner RecurrentCaptioner State register_refiner register_loss register_metric",
    "Caption scores": "Score score_captions score_references score_each compare_captions document_frequencies "
    "perplexity",
    "Image scores": "score_images load_network extract frechet_distance inception_score kernel_distance "
    "precision_recall r_precision vs_similarity",
}


def signature(function: Any) -> str:
    """With defaults, and without the annotations, which name internal types."""
    whole = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in whole.parameters.values() if one.name != "self"]
    return str(whole.replace(parameters=bare, return_annotation=whole.empty))


def parameters(thing: Any) -> dict[str, str]:
    """Each one's meaning, from the docstring's `Args`."""
    listed = inspect.cleandoc(thing.__doc__).partition("Args:")[2]
    return {name: " ".join(text.split()) for name, text in re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", listed, re.M)}


def members(name: str, thing: Any) -> Iterator[tuple[str, Any]]:
    yield name, thing
    if thing is mirrorlab.Model:
        own = (item for base in thing.__mro__[:-1] for item in vars(base).items())
        yield from ((f"{name}.{member}", method) for member, method in own if not member.startswith("_"))


def entry(name: str, thing: Any) -> Iterator[str]:
    given = mirrorlab.Model, mirrorlab.CaptionText, mirrorlab.InputError, mirrorlab.Head
    yield f"\n### {name}\n"
    if not (thing in given or isinstance(thing, property)):
        yield f"`{name}{signature(thing)}`\n"
    text = inspect.cleandoc(thing.__doc__).partition("Args:")[0].strip()
    yield "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    if meanings := parameters(thing):
        yield "\n| Parameter | Meaning |\n|---|---|"
        yield from (f"| `{parameter}` | {meaning} |" for parameter, meaning in meanings.items())


def page() -> str:
    lines = [HEAD.rstrip()]
    for title, names in SECTIONS.items():
        lines.append(f"\n## {title}")
        for name in names.split():
            lines += (line for member in members(name, getattr(mirrorlab, name)) for line in entry(*member))
    return "\n".join(lines) + "\n"
