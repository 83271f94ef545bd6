"""The pages of this folder."""

from pathlib import Path
from typing import Any

from mirrorlab.common.pages import render_page
from mirrorlab.training.progress import clock_time


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.3f}"


def fill(page: str, **values: Any) -> str:
    return render_page(Path(__file__).with_name(page), {"number": _number, "clock": clock_time}, **values)
