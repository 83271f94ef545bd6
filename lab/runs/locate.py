"""From the name that a user gives a model to the folder of its run."""

import re
from os import PathLike
from pathlib import Path

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import cache_dir, key_of, write_json
from mirrorlab.runs.exported import unpacked
from mirrorlab.runs.folder import INDEX, DataRecord, Index, Run
from mirrorlab.runs.recipes import load_recipe, merged
from mirrorlab.runs.settings import parse_settings

BUILT_IN = "builtin"
EVERYDAY = "everyday"
STARTER = "builtin-decoder"
SHIPPED = Path(__file__).parents[1] / "shipped"
HUB_FILE = "mirrorlab.safetensors"
TRANSFORMERS_FILE = "config.json"
_HUB_NAME = re.compile(r"(?!runs/)\w[\w.-]*/\w[\w.-]*(?<!\.safetensors)", re.ASCII | re.IGNORECASE)


def _shipped() -> dict[str, Path]:
    """The folders of the models that come with the package."""
    return {BUILT_IN: SHIPPED, EVERYDAY: SHIPPED / EVERYDAY, STARTER: SHIPPED / STARTER}


def find_run(place: str | PathLike[str], beside: Path = Path()) -> Path:
    """Of a run's folder, a shipped model, an exported file or folder, a transformers captioner, or a Hub name.

    What exists on disk comes first. Anything else is returned as it is, for `Run.open` to say what it lacks.
    """
    name = Path(place).as_posix()
    path = beside / place
    if (path / INDEX).is_file():
        return path
    if (path / HUB_FILE).is_file():
        return unpacked(path / HUB_FILE, path.resolve().name)
    if path.is_file() and path.suffix.lower() == ".safetensors":
        return unpacked(path, path.stem)
    if (path / TRANSFORMERS_FILE).is_file():
        return _captioner_run(str(path.resolve()))
    if shipped := _shipped().get(name):
        if not (shipped / INDEX).is_file():
            raise InputError(
                f"This installation has no built-in model {name!r}. Name a trained run, which `mirrorlab run` makes."
            )
        return shipped
    if _HUB_NAME.fullmatch(name) and not path.parent.exists():
        return _from_hub(name)
    return path


def name_of(run: Run) -> str:
    return BUILT_IN if run.path.resolve() == SHIPPED.resolve() else run.path.resolve().name


def _from_hub(name: str) -> Path:
    import huggingface_hub

    log.info("%s is not on disk, so it is taken from the Hugging Face Hub.", name)
    causes = []
    for file in (HUB_FILE, TRANSFORMERS_FILE):
        try:
            fetched = Path(huggingface_hub.hf_hub_download(name, file))
        except Exception as error:  # the client raises many kinds
            causes.append((str(error).strip().splitlines() or [type(error).__name__])[0][:160])
        else:
            return unpacked(fetched, name.partition("/")[2], name) if file == HUB_FILE else _captioner_run(name)
    raise InputError(f"{name} does not exist here, and the Hugging Face Hub gives no model of that name ({causes[0]}).")


def _captioner_run(source: str) -> Path:
    """A run of the recipe `pretrained`, which has no weights or words of its own."""
    values = merged(load_recipe("pretrained").values("laptop"), {"caption": {"pretrained": source}})
    no_data = DataRecord(path=None, format="none", fingerprint="", pictures={})
    index = Index(recipe="pretrained", preset="laptop", settings=parse_settings(values), data=no_data, vocabulary=[])
    index.opened_from = source
    run = Run(cache_dir("models") / key_of(values) / Path(source).name, index)
    run.save_weights("trunk", {})
    run.save_weights("captioner", {})
    write_json(run.path / INDEX, index.model_dump(mode="json"))
    return run.path
