"""Label Studio's full JSON export. Its short export and its CSV are plain tables."""

from typing import Any

from mirrorlab.corpus.formats.cells import is_sentence


def is_task(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("data"), dict) and isinstance(_annotations(item), list)


def row_of(task: dict[str, Any]) -> dict[str, object]:
    """A column for each text area. Cancelled annotations, a model's predictions and texts of regions are left out.

    A text that was imported with the task is called `data.NAME`, so that what people wrote comes first.
    """
    row = {f"data.{name}" if is_sentence(value) else name: value for name, value in task["data"].items()}
    texts: dict[str, list[object]] = {}
    for annotation in _records(_annotations(task)):
        if not annotation.get("was_cancelled"):
            for result in _records(annotation.get("result")):
                value: Any = result.get("value")
                whole_image = isinstance(value, dict) and value.keys() == {"text"}  # a region's text has its shape too
                if result.get("type") == "textarea" and whole_image:
                    written = value["text"]
                    column = texts.setdefault(str(result.get("from_name") or "caption"), [])
                    column += written if isinstance(written, list) else [written]
    return row | texts


def _annotations(task: dict[str, Any]) -> object:
    return task.get("annotations", task.get("completions"))


def _records(items: object) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
