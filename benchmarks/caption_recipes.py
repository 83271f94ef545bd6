"""Trains each captioning recipe for the same time on the same features, and prints a table of its test scores.

Run: python benchmarks/caption_recipes.py [RECIPE ...] [--data DATA] [--minutes M] [--set KEY=VALUE] [--out DIR]
Without DATA it takes the built-in scenes at `tiny` size. Finished runs in DIR are not trained again.
"""

import argparse
from pathlib import Path
from typing import Any

from given_recipes import takes_more

import mirrorlab
from mirrorlab.common.text import read_json
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.corpus.vocabulary import SPECIALS, Vocabulary
from mirrorlab.runs.recipes import built_in, load_recipe, parse_assignments
from mirrorlab.runs.settings import needs_encoders, parse_settings
from mirrorlab.training.devices import keep_freed_memory

ENCODER_STEPS = 640
ON_SCENES = {"oracle_caption_objects": "Objects, %", "oracle_caption_held_out": "Unseen pairs, %", "cider_d": "CIDEr-D"}
ON_PHOTOGRAPHS = {"bleu_1": "BLEU-1", "bleu_4": "BLEU-4", "rouge_l": "ROUGE-L", "cider_d": "CIDEr-D"}


def small_model(folder: Path) -> dict[str, Any]:
    """The settings that tune an untrained ViT under an untrained BERT decoder, as a stand-in for a pretrained model."""
    import torch
    import transformers as library

    words = Vocabulary.build(
        caption for example in scenes(32, 200).splits["train"] for caption in example.captions
    ).words
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words[len(SPECIALS) :]]
    layers = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
    layers |= {"initializer_range": 0.05}
    text = library.BertConfig(**layers, vocab_size=len(tokens), bos_token_id=2, eos_token_id=3)
    text.is_decoder = text.add_cross_attention = True
    torch.manual_seed(0)
    eyes = library.ViTModel(library.ViTConfig(**layers, image_size=32, patch_size=16))
    library.VisionEncoderDecoderModel(encoder=eyes, decoder=library.BertLMHeadModel(text)).save_pretrained(folder)
    library.ViTImageProcessor().save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(tokens), encoding="utf-8")
    library.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    caption = {"pretrained": str(folder), "tune": True, "batch": 32, "epochs": 100, "optimiser": {"rate": 2e-3}}
    return {"caption": caption, "text.max_words": 16}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=[name for name in built_in("caption") if not takes_more(name)])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--minutes", type=float, default=1, help="for each recipe; features not yet cached count too")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("runs/caption-recipes"))
    arguments = parser.parse_args()
    keep_freed_memory()
    columns = ON_PHOTOGRAPHS if arguments.data else ON_SCENES
    encoders = arguments.out / "encoders"
    print(f"| Recipe | Steps | {' | '.join(columns.values())} |\n{'|---' * (len(columns) + 2)}|")
    for recipe in arguments.recipes:
        options: dict[str, Any] = {"recipe": recipe, "minutes": arguments.minutes, "quiet": True}
        options["settings"] = parse_assignments(arguments.set)
        if not arguments.data and recipe == "pretrained":
            options["settings"] |= small_model(arguments.out / "small-model")
        elif not arguments.data and needs_encoders(parse_settings(load_recipe(recipe).values("tiny"))):
            options["encoders"] = mirrorlab.run(
                out=encoders, stage="encoders", steps=ENCODER_STEPS, settings={"report.write": False}
            )
        report = read_json(mirrorlab.run(arguments.data, arguments.out / Path(recipe).stem, **options) / "report.json")
        figures = [report["scores"][name]["value"] * (1 if name.startswith("oracle") else 100) for name in columns]
        steps = " + ".join(f"{stage['step']:,}" for stage in report["stages"] if stage["name"] != "encoders")
        print(f"| `{report['recipe']}` | {steps} | {' | '.join(f'{figure:.1f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main()
