"""Trains every recipe for a step, on the default device. Prints the failures as JSON.

python recipe_driver.py FOLDER [--strict] [RECIPE...]
"""

import importlib
import json
import runpy
import sys
import traceback
from pathlib import Path

SMALL = {"scenes": 24, "report.write": False, "text.min_count": 1, "encoders.batch": 4, "caption.batch": 4}


def seeded_blip(folder):
    """Stands in for the pretrained captioner."""
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "red", "blue"]
    layer = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    text = {"vocab_size": len(words), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    vision = {"image_size": 32, "patch_size": 8}
    config = transformers.BlipConfig(vision_config=layer | vision, text_config=layer | text)
    transformers.BlipForConditionalGeneration(config).save_pretrained(folder)
    transformers.ViTImageProcessor().save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words), encoding="utf-8")
    transformers.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return str(folder)


def step_of(recipe, out):
    import mirrorlab
    from mirrorlab.runs.recipes import load_recipe

    settings = SMALL | {"caption.beam": 2, "text.max_words": 6}
    if load_recipe(recipe).task == "t2i":
        settings |= {"t2i.batch": 6}
    if recipe == "pretrained":
        settings |= {"caption.pretrained": seeded_blip(out.with_name("blip")), "caption.tune": True}
    if recipe == "galip":
        clip = runpy.run_path(str(Path(__file__).parents[1] / "seeded_clip.py"))
        settings |= clip["settings_for"](clip["seeded_clip"](out.with_name("clip")))
    mirrorlab.run(out=out, recipe=recipe, preset="tiny", steps=1, settings=settings, quiet=True)


def main(folder, *names):
    if "--strict" in names:
        sys.path.append(str(Path(__file__).parents[1]))
        importlib.import_module("strict_device").install()
    from mirrorlab.runs.recipes import built_in
    from mirrorlab.train.stages import gan_validation
    from mirrorlab.training import devices

    assert gan_validation.STATISTICS_BATCHES > 1
    gan_validation.STATISTICS_BATCHES = 1
    recipes = [name for name in names if name != "--strict"] or built_in()
    failures = {}
    for recipe in recipes:
        try:
            step_of(recipe, Path(folder, recipe))
        except Exception:
            failures[recipe] = traceback.format_exc(limit=-12)
    print(json.dumps({"device": devices.choose_device().type, "recipes": len(recipes), "failures": failures}))


if __name__ == "__main__":
    main(*sys.argv[1:])
