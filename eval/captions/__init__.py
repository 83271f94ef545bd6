"""Caption metrics that match the COCO toolkit, without Java or torch."""

from mirrorlab.eval.captions.likelihood import perplexity
from mirrorlab.eval.captions.scoring import score_captions, score_references

__all__ = ["perplexity", "score_captions", "score_references"]
