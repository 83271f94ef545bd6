"""The one loader of pretrained networks, from the Hugging Face Hub or a folder.

A copy on this machine comes first. None of a source's own code is run. A network that would be partly random, or a
tokenizer without its files, is refused.
"""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mirrorlab.common.errors import InputError

T = TypeVar("T")
LONGEST_CAUSE = 400
WEIGHTS = "model.safetensors"
FIXED_LENGTH = ("siglip", "siglip2")
"""These architectures take a text's vector from the last of a fixed number of tokens, so shorter padding spoils it."""


class WeightsUnavailable(InputError):
    """A pretrained network cannot be had on this machine. Scores on other networks can go on."""


def is_hub_name(name: str | Path) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name)) and not Path(name).exists()


@dataclass(frozen=True)
class Source:
    """A model's Hub name or folder. `way_out` ends every message. Without `download`, the Hub is not asked."""

    name: str | Path
    way_out: str = ""
    download: bool = True

    def config(self) -> Any:
        from transformers import AutoConfig

        return self._from_pretrained(AutoConfig)

    def model(self, model_class: Any, config: Any = None, unused: str | None = None) -> Any:
        """In float32. Only tensors with `unused` in their names, such as a pooler's, may be missing."""
        options = {} if config is None else {"config": config}
        model, report = self._from_pretrained(model_class, output_loading_info=True, **options)
        spared = ("num_batches_tracked", unused) if unused else ("num_batches_tracked",)
        if missing := sorted(key for key in report["missing_keys"] if not any(part in key for part in spared)):
            raise self.refusal(
                f"is not a whole {type(model).__name__}: it lacks {len(missing)} of its {len(model.state_dict())} "
                f"tensors, such as {missing[0]}."
            )
        return model.float().eval()

    def tokenizer(self, vocabulary_size: int, **options: Any) -> Any:
        """Where its files are missing, transformers makes up a tokenizer of a few special tokens."""
        from transformers import AutoTokenizer

        def load(name: str, local_files_only: bool) -> Any:
            tokenizer = AutoTokenizer.from_pretrained(
                name, local_files_only=local_files_only, trust_remote_code=False, **options
            )
            if 2 * len(tokenizer) < vocabulary_size or len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
                raise OSError("Its tokenizer files are missing.")
            return tokenizer

        return self.load(load)

    def image_processor(self) -> Any:
        from transformers import AutoImageProcessor

        return self._from_pretrained(AutoImageProcessor)

    def weights_file(self) -> Path:
        from huggingface_hub import hf_hub_download

        if Path(self.name, WEIGHTS).is_file():
            return Path(self.name, WEIGHTS)
        if Path(self.name).is_dir():
            raise self.refusal(f"holds no {WEIGHTS}.")
        return Path(self.load(partial(hf_hub_download, filename=WEIGHTS)))

    def refusal(self, reason: str) -> InputError:
        return InputError(f"{self.name} {reason} {self.way_out}".rstrip())

    def load(self, load: Callable[..., T]) -> T:
        """`load(name, local_files_only=...)`, with the true cause of a failure."""
        name = self.name
        if not is_hub_name(name):
            folder = Path(name).expanduser()
            if folder.is_file():
                raise self.refusal("is a file. This network takes a Hub name or a folder made by save_pretrained.")
            if not folder.is_dir():
                raise InputError(f"There is no model folder {name}. {self.way_out}".rstrip())
            try:
                with quiet_transformers():
                    return load(str(folder), local_files_only=True)
            except Exception as error:  # each file format has errors of its own
                raise self.refusal(f"cannot be loaded: {cause_of(error)}") from error
        for local in (True, False) if self.download else (True,):
            try:
                with quiet_transformers():
                    return load(name, local_files_only=local)
            except Exception as error:  # so has each HTTP client
                failure = error
        raise WeightsUnavailable(f"{self._why_not(failure)} {self.way_out}".rstrip()) from failure

    def _why_not(self, error: Exception) -> str:
        from huggingface_hub import try_to_load_from_cache

        name = str(self.name)
        if not any(isinstance(try_to_load_from_cache(name, file), str) for file in ("config.json", WEIGHTS)):
            reason = cause_of(_first(error)) if self.download else "MIRRORLAB_NO_DOWNLOAD is set."
            return (
                f"The model {name} is not on this machine, and was not downloaded: {reason} `hf download {name}` "
                "puts it in the Hugging Face cache ($HF_HOME)."
            )
        advice = f" `hf download {name}` fetches any file that it lacks." if isinstance(error, OSError) else ""
        return f"The model {name} cannot be loaded: {cause_of(error)}{advice}"

    def _from_pretrained(self, kind: Any, **options: Any) -> Any:
        return self.load(partial(kind.from_pretrained, trust_remote_code=False, **options))


def _first(error: BaseException) -> BaseException:
    """transformers blames the connection also where the Hub has answered with a refusal."""
    return _first(error.__cause__) if error.__cause__ else error


def cause_of(error: BaseException) -> str:
    """The first whole sentences of a library's message."""
    sentences = re.split(r"(?<=[.!?])\s+", " ".join(str(error).split()) or type(error).__name__)
    cause = sentences[0][:LONGEST_CAUSE]
    if len(sentences) > 1 and len(cause) + len(sentences[1]) < LONGEST_CAUSE // 2:
        cause += f" {sentences[1]}"
    return cause if cause.endswith((".", "!", "?")) else f"{cause}."


@contextmanager
def building(name: str, way_out: str) -> Iterator[None]:
    """For a library that fetches, builds or tries a network itself, and raises many kinds of error."""
    chatter = logging.getLogger("timm.models._builder")  # it warns of the classifier that a backbone does not use
    level = chatter.level
    chatter.setLevel(logging.ERROR)
    try:
        yield
    except Exception as error:
        raise WeightsUnavailable(f"The model {name} cannot be loaded: {cause_of(error)} {way_out}") from error
    finally:
        chatter.setLevel(level)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    from transformers.utils import logging as chatter

    level = chatter.get_verbosity()
    bars = chatter.is_progress_bar_enabled()
    chatter.set_verbosity_error()
    chatter.disable_progress_bar()
    try:
        yield
    finally:
        chatter.set_verbosity(level)
        if bars:
            chatter.enable_progress_bar()
