"""Caption metrics that match the COCO toolkit, without Java or torch."""

from mirrorlab.eval.captions.cider import DocumentFrequencies
from mirrorlab.eval.captions.likelihood import perplexity
from mirrorlab.eval.captions.scoring import (
    Difference,
    compare_captions,
    document_frequencies,
    score_captions,
    score_each,
    score_references,
)
from mirrorlab.eval.captions.tokens import tokenize

__all__ = [
    "Difference",
    "DocumentFrequencies",
    "compare_captions",
    "document_frequencies",
    "perplexity",
    "score_captions",
    "score_each",
    "score_references",
    "tokenize",
]
