site_name: mirrorlab
strict: true
use_directory_urls: false
site_dir: build/site
hooks: [docs/hooks.py]
extra_css: [site.css]
exclude_docs: "*.py"

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]

markdown_extensions: [pymdownx.highlight, pymdownx.superfences, toc: { permalink: true }]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - worked-example.md
      - results.md
  - Training:
      - guides/training.md
      - guides/data.md
      - guides/gpus.md
      - guides/experiments.md
      - guides/outputs.md
  - Models:
      - guides/default-recipe.md
      - guides/recipes.md
      - guides/text-encoders.md
      - guides/clip-gans.md
      - guides/conditioning.md
      - guides/captioning.md
      - guides/novel-objects.md
      - guides/cycles.md
      - builtin.md
      - everyday.md
      - builtin-decoder.md
  - Scoring:
      - guides/image-scores.md
      - guides/caption-scores.md
      - guides/comparing.md
      - guides/playground.md
  - Extending and sharing:
      - guides/torch.md
      - guides/own-parts.md
      - guides/sharing.md
      - guides/importing.md
  - Reference:
      - reference/recipes.md
      - reference/commands.md
      - reference/settings.md
      - reference/python.md
      - paper-to-code.md
      - glossary.md
      - contributing.md
      - changelog.md
