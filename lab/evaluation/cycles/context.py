"""What every measure of the cycle works with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mirrorlab.common.files import key_of
from mirrorlab.corpus.scenes.faithfulness import judge_images
from mirrorlab.eval.images.arrays import mean_interval
from mirrorlab.eval.images.inputs.scoring_inputs import spread
from mirrorlab.eval.score import Score
from mirrorlab.evaluation.cycles.captioner import RunCaptioner, Values
from mirrorlab.evaluation.cycles.options import CycleOptions
from mirrorlab.evaluation.metrics.cycle import share_a_network
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.components import Components
from mirrorlab.runs.conditioning.generator import Pixels
from mirrorlab.runs.data import Data
from mirrorlab.runs.redescriber import source_run_of
from mirrorlab.runs.trained_on import held_out_rows

ORACLE = {"judge": "oracle", "judge_in_training": False}


@dataclass
class CycleResults:
    scores: dict[str, Score] = field(default_factory=dict)
    drift: dict[str, list[float]] = field(default_factory=dict)  # each curve's mean in each round


class CycleContext:
    """Test examples at even spacing, each with one caption, and with noise that is the same for every run."""

    def __init__(self, pipeline: Pipeline, judge: Pipeline, data: Data, options: CycleOptions) -> None:
        self.pipeline = pipeline
        self.options = options
        self.is_scenes = data.is_scenes
        test = data.corpus.splits["test"]
        held_out, flags = held_out_rows(pipeline.components.run, data, "test", quiet=True)
        rows = spread(held_out, options.samples)
        self.texts = [test[row].captions[number % len(test[row].captions)] for number, row in enumerate(rows)]
        self.real: list[Pixels] = [data.prepared.images["test"][row] for row in rows]
        self._data = data
        self._rows = rows
        self.keys = [("cycle", row) for row in rows]
        source_run = source_run_of(pipeline.components.run)
        teacher = Pipeline(Components(source_run, pipeline.device)) if source_run else pipeline
        self.own = RunCaptioner(pipeline)
        self.teacher = RunCaptioner(teacher)
        self.independent = RunCaptioner(judge)
        self.independent_protocol = self.independent.protocol(share_a_network(pipeline, judge))
        self._stated = {"split": "test", "examples": key_of(self.texts), **flags}

    def real_for(self, captioner: RunCaptioner) -> list[Pixels]:
        """The examples' images, framed as that captioner was trained to see them."""
        framed = self._data.framed(captioner.pipeline.settings.caption_framing, quiet=True)
        return self.real if framed is self._data else [framed.prepared.images["test"][row] for row in self._rows]

    def generate(self, texts: Sequence[str], keys: Sequence[object]) -> list[Pixels]:
        return self.pipeline.generation.for_scoring(texts, keys)

    @cached_property
    def generated(self) -> list[Pixels]:
        return self.generate(self.texts, self.keys)

    def oracle_accuracy(self, images: Sequence[Pixels]) -> Values:
        """On the scenes: 100 for each image that shows just the objects that its caption names, and else 0."""
        return 100.0 * np.array(judge_images(images, self.texts)["objects"])

    def score(self, values: ArrayLike, what: str, judge: Mapping[str, Any], real: Values | None = None) -> Score:
        """The mean over the cases."""
        cases = np.asarray(values, dtype=float)
        protocol = {"measures": what, **judge, **self._stated, "cases": len(cases)}
        of_real = None if real is None else float(real.mean())
        return Score(float(cases.mean()), protocol, mean_interval(cases), of_real, cases.tolist())
