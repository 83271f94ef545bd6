"""Another run's captioner as the re-describer. The run keeps its own copy, and so stays whole."""

from pathlib import Path

from torch import Tensor

from mirrorlab.caption.checks import why_not_redescriber
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import detokenize
from mirrorlab.runs.components import CAPTIONER_NAMES, Components
from mirrorlab.runs.folder import INDEX, REDESCRIBER, VECTORS, Run, copy_file
from mirrorlab.runs.locate import find_run
from mirrorlab.runs.settings import RunSettings, SamplingSettings
from mirrorlab.shared_encoders.image import ImageFeatures

PARTS = ("text_encoder", "trunk", *CAPTIONER_NAMES)


def refuse_as_reader(settings: RunSettings, who: str) -> None:
    """Of a captioner that is to score captions of generated images."""
    if reason := why_not_redescriber(settings.caption, settings.trunk):
        raise InputError(f"{who} cannot score generated images: {reason}.")


class ExternalRedescriber:
    """It sees the images through its own backbone, and reads the captions in its own vocabulary."""

    def __init__(self, components: Components) -> None:
        self.run = components.run
        self.device = components.device
        refuse_as_reader(self.run.settings, f"The captioner of {self.run.path}")
        self.captioner = components.trained("captioner")
        self.backbone = components.trained("trunk")

    def nll(self, image: ImageFeatures, text: Text) -> Tensor:
        assert image.images is not None
        return self.nll_of_images(image.images, text)

    def nll_of_images(self, images: Tensor, text: Text) -> Tensor:
        captions = [detokenize(words) for words in text.words]
        own = Text.encode(captions, self.run.vocabulary, self.run.settings.text.max_words, self.device)
        return self.captioner.nll(self.backbone(images), Text(own.ids, own.words, own.whole & text.whole))


def source_run_of(run: Run) -> Run | None:
    """The run's own copy, once it has one."""
    if run.settings.redescriber is None:
        return None
    return Run.open(
        run.path / REDESCRIBER if (run.path / REDESCRIBER / INDEX).is_file() else find_run(run.settings.redescriber)
    )


def partners_of(run: Run, sampling: SamplingSettings) -> list[Run]:
    """The other runs whose captioners shape its images, in training or in sampling."""
    partners = [source_run_of(run)]
    if sampling.captioner and sampling.reads_captions:
        partners.append(Run.open(find_run(sampling.captioner)))
    return [partner for partner in partners if partner]


def keep_copy(run: Run, source_run: Run) -> None:
    """The index comes last, so that half a copy is never taken for a whole one."""
    if not (run.path / REDESCRIBER / INDEX).is_file():
        weights = filter(Path.is_file, map(source_run.weights_path, PARTS))
        for path in (*weights, *source_run.path.glob(VECTORS), source_run.path / INDEX):
            copy_file(path, run.path / REDESCRIBER / path.relative_to(source_run.path))
