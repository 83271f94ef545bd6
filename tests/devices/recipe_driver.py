"""Trains every recipe for a step and uses the result, on the default device. Prints the failures as JSON.

python recipe_driver.py FOLDER [--strict] [RECIPE...]
"""

import importlib
import json
import sys
import traceback
from pathlib import Path

SMALL = {"scenes": 24, "report.write": False, "text.min_count": 1, "encoders.batch": 4, "caption.batch": 4}
NEEDS_A_DOWNLOAD = {"pretrained"}


def step_of(recipe, out):
    import mirrorlab
    from mirrorlab.recipes import load_recipe

    settings = SMALL | {"caption.beam": 2, "text.max_words": 6}
    if load_recipe(recipe).task == "t2i":
        settings |= {"t2i.batch": 6}
    mirrorlab.run(out=out, recipe=recipe, preset="tiny", steps=1, settings=settings, quiet=True)


def main(folder, *names):
    if "--strict" in names:
        sys.path.append(str(Path(__file__).parents[1]))
        importlib.import_module("strict_device").install()
    from mirrorlab.recipes import built_in
    from mirrorlab.stages import t2i
    from mirrorlab.training import devices

    t2i.STATISTICS_BATCHES = 1
    recipes = [name for name in names if name != "--strict"] or sorted(set(built_in()) - NEEDS_A_DOWNLOAD)
    failures = {}
    for recipe in recipes:
        try:
            step_of(recipe, Path(folder, recipe))
        except Exception:
            failures[recipe] = traceback.format_exc(limit=-12)
    print(json.dumps({"device": devices.choose_device().type, "recipes": len(recipes), "failures": failures}))


if __name__ == "__main__":
    main(*sys.argv[1:])
