"""VQA accuracy: of the questions that an image was generated for, how many a separate VQA model answers as given."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.corpus.batches import Text, to_tensor
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.eval.images.arrays import mean_interval
from mirrorlab.eval.images.features import batches
from mirrorlab.eval.score import Score, Scores
from mirrorlab.evaluation.samples import Samples
from mirrorlab.evaluation.small_judge import BATCH, CPU, NAME, TEXT, fit, load_or_fit
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.conditioning.generator import Pixels
from mirrorlab.runs.data import Data
from mirrorlab.shared_encoders.text import BiLSTM
from mirrorlab.t2i.models.questions import SIDE, Answerer
from mirrorlab.training.randomness import numpy_rng, rows_at, seeded

ANSWERS = 1000  # the commonest, among which it chooses
STEPS = 600
Dialog = Sequence[tuple[str, str]]


class VqaJudge(nn.Module):
    """It is fitted on the real training images' questions, apart from any run. No generator trains on it."""

    def __init__(self, dialogs: Sequence[Dialog]) -> None:
        super().__init__()
        turns = [turn for dialog in dialogs for turn in dialog]
        commonest = Counter(answer.casefold() for _, answer in turns).most_common(ANSWERS)
        self.answers = {answer: number for number, (answer, _) in enumerate(commonest)}
        self.vocabulary = Vocabulary.build(question for question, _ in turns)
        self.reader = BiLSTM(TEXT, self.vocabulary)
        self.answerer = Answerer(TEXT.width, 48, len(self.answers) + 1)

    def forward(self, pixels: Sequence[Pixels], turns: Sequence[tuple[str, str]]) -> tuple[Tensor, Tensor]:
        """For one question of each image: logits, and the right class. The last class is that of rare answers."""
        questions = self.reader(Text.encode([question for question, _ in turns], self.vocabulary, TEXT.max_words, CPU))
        wanted = torch.tensor([self.answers.get(answer.casefold(), len(self.answers)) for _, answer in turns])
        return self.answerer(to_tensor(np.stack(pixels), CPU), questions.sentence[:, None])[:, 0], wanted


def _judge(data: Data, quiet: bool) -> tuple[VqaJudge, str]:
    dialogs = [example.extras.dialog for example in data.corpus.splits["train"]]
    with seeded(CPU, "vqa"):
        judge = VqaJudge(dialogs)

    def loss_at(step: int) -> Tensor:
        rows, rng = rows_at(step, len(dialogs), BATCH, "vqa"), numpy_rng("vqa", step)
        turns = [dialogs[row][rng.integers(len(dialogs[row]))] for row in rows]
        return F.cross_entropy(*judge([data.prepared.images["train"][row] for row in rows], turns))

    key = load_or_fit(
        judge, data, "vqa", lambda: fit(judge, "vqa", loss_at, lambda loss: loss, len(dialogs), STEPS, quiet)
    )
    return judge, key


@torch.no_grad()
def _accuracies(judge: VqaJudge, images: Sequence[Pixels], dialogs: Sequence[Dialog]) -> list[float]:
    """In percent, for each image. A rare answer counts as missed."""
    cases = [(row, turn) for row, dialog in enumerate(dialogs) for turn in dialog]
    right = []
    for batch in batches(cases, 4 * BATCH):
        logits, wanted = judge([images[row] for row, _ in batch], [turn for _, turn in batch])
        right += (logits[:, :-1].argmax(dim=1) == wanted).tolist()
    rows = [row for row, _ in cases]
    return (100 * np.bincount(rows, right) / np.bincount(rows)).tolist()


def why_not(pipeline: Pipeline, data: Data) -> str | None:
    has_questions = data.corpus.splits["train"][0].extras.dialog
    return None if has_questions else "It is for generators that learn from questions with answers."


def compute(samples: Samples) -> Scores:
    asked = [(row, one) for row, one in enumerate(samples.extra_inputs) if one.extras.dialog and one.image is not None]
    if not asked:
        return {}
    judge, key = _judge(samples.data, samples.quiet)
    dialogs = [one.extras.dialog for _, one in asked]
    ours = _accuracies(judge, [samples.generated[row] for row, _ in asked], dialogs)
    real = _accuracies(judge, [one.image for _, one in asked if one.image is not None], dialogs)
    protocol = {"network": "small VQA model, fitted on the real training images", "weights": key, "size": SIDE}
    interval = mean_interval(np.array(ours), None, 0, 100)
    score = Score(float(np.mean(ours)), protocol | {"pictures": len(ours)}, interval, float(np.mean(real)), ours)
    return {f"vqa_accuracy_{NAME}": score}
