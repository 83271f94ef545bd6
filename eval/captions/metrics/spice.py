"""SPICE (Anderson et al. 2016), through the official jar. Nothing is downloaded or written beside it."""

import json
import math
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from mirrorlab.common.errors import InputError
from mirrorlab.eval.captions.pairing import PairedCaptions
from mirrorlab.eval.captions.resources import Resources, toolkit_folder
from mirrorlab.eval.captions.statistics import SentenceStatistics, mean_of

_PARSER = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_CATEGORIES = {
    "All": "spice",
    "Object": "spice_object",
    "Attribute": "spice_attribute",
    "Relation": "spice_relation",
    "Color": "spice_colour",
    "Cardinality": "spice_count",
    "Size": "spice_size",
}
_LAST_JAVA_WITH_JAVASCRIPT = 14


def _run(command: list[str], folder: str | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace", check=False)


def _java(libraries: Path) -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=Path(home) / "bin")) or shutil.which("java")
    if not java:
        raise InputError("SPICE needs Java, and there is none in JAVA_HOME or on the search path.")
    version = re.search(r'version "(?:1\.)?(\d+)', _run([java, "-version"]).stderr)
    if version and int(version[1]) > _LAST_JAVA_WITH_JAVASCRIPT and not any(libraries.glob("nashorn*.jar")):
        raise InputError(
            f"SPICE writes its results with the JavaScript engine that Java {version[1]} no longer has; "
            f"point JAVA_HOME at Java 8 to {_LAST_JAVA_WITH_JAVASCRIPT}."
        )
    return str(Path(java).absolute())


def spice_command(jar: str | Path | None) -> list[str]:
    """The command that starts SPICE, once all it needs has been found."""
    if jar is None:
        folder = toolkit_folder("spice")
        if folder is None:
            raise InputError("SPICE needs spice-1.0.jar: name it with --spice-jar, or install pycocoevalcap.")
        jar = folder / "spice-1.0.jar"
    jar = Path(jar).absolute()
    if not jar.is_file():
        raise InputError(f"SPICE needs {jar}, which does not exist.")
    libraries = jar.parent / "lib"
    if missing := [name for name in _PARSER if not (libraries / name).is_file()]:
        raise InputError(f"SPICE needs {' and '.join(missing)} in {libraries}; scene_graph works without them.")
    path = os.pathsep.join([str(jar), str(libraries / "*")])
    return [_java(libraries), "-Xmx8G", "-cp", path, "edu.anu.spice.SpiceScorer"]


def _f_score(entry: dict[str, float | None]) -> float:
    return math.nan if entry["f"] is None else float(entry["f"])


def spice(pairs: PairedCaptions, command: list[str]) -> dict[str, SentenceStatistics]:
    request = [
        {"image_id": number, "test": " ".join(candidate), "refs": [" ".join(tokens) for tokens in group]}
        for number, (candidate, group) in enumerate(zip(pairs.candidates, pairs.references, strict=True))
    ]
    with tempfile.TemporaryDirectory(prefix="mirrorlab-spice-") as folder:
        Path(folder, "in.json").write_text(json.dumps(request), encoding="ascii")
        done = _run([*command, "in.json", "-out", "out.json", "-subset", "-silent"], folder)
        try:
            reply = json.loads(Path(folder, "out.json").read_bytes())
            scores = {int(entry["image_id"]): entry["scores"] for entry in reply}
            columns = {
                name: [_f_score(scores[number][category]) for number in range(len(request))]
                for category, name in _CATEGORIES.items()
            }
        except (OSError, ValueError, KeyError, TypeError) as error:
            lines = [line for line in done.stderr.splitlines() if line.strip() and not line[0].isspace()]
            cause = lines[-1] if lines else "no message"
            raise InputError(f"SPICE gave no scores (exit status {done.returncode}): {cause}") from error
    protocol = {"variant": "SPICE 1.0, official jar"}
    return {name: mean_of(column, protocol) for name, column in columns.items() if not all(map(math.isnan, column))}


def prepare(pairs: PairedCaptions, resources: Resources) -> dict[str, list[str]]:
    return {"command": spice_command(resources.spice_jar)}
