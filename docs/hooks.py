"""MkDocs hooks. They bring in the pages that lie outside docs/, and turn links to source files into plain text."""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

DOCS = Path(__file__).resolve().parent
OUTSIDE = {
    DOCS.parent / "README.md": "index.md",
    DOCS.parent / "CHANGELOG.md": "changelog.md",
    DOCS.parent / "lab/shipped/README.md": "builtin.md",
    DOCS.parent / "lab/shipped/everyday/README.md": "everyday.md",
    DOCS.parent / "lab/shipped/builtin-decoder/README.md": "builtin-decoder.md",
}
LINK = re.compile(r"\[([^\[\]]*)\]\((?!https?:)([^)#]+)(#[^)]*)?\)")


def on_files(files: Files, config: Any) -> Files:
    for path, name in OUTSIDE.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Any, config: Any, files: Files) -> str:
    source = Path(page.file.abs_src_path)

    def relinked(link: re.Match[str]) -> str:
        target = (source.parent / link[2]).resolve()
        target = DOCS / OUTSIDE[target] if target in OUTSIDE else target
        if not target.is_relative_to(DOCS) and target.exists():
            name = target.relative_to(DOCS.parent).as_posix()
            return f"`{name}`" if link[1].startswith("`") else f"{link[1]} (`{name}`)"
        return (
            f"[{link[1]}]({Path(os.path.relpath(target, (DOCS / page.file.src_uri).parent)).as_posix()}{link[3] or ''})"
        )

    return LINK.sub(relinked, markdown)
