"""Caption metrics that match the COCO toolkit, without Java or torch."""

from mirrorlab.eval.captions.frequencies import DocumentFrequencies
from mirrorlab.eval.captions.metrics.perplexity import perplexity
from mirrorlab.eval.captions.scoring import (
    Difference,
    compare_captions,
    document_frequencies,
    score_captions,
    score_each,
    score_references,
)
from mirrorlab.eval.captions.tokenizers.choose import tokenize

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
