"""Progress and notes, on standard error."""

import sys
from typing import NoReturn

from tqdm import tqdm


def bar(label: str, total: float, unit: str) -> "tqdm[NoReturn]":
    """A bar with the time left, which appears once the work has lasted a second."""
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        delay=1,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        smoothing=0.05,
        bar_format="{l_bar}{bar}| {n:.0f}/{total:.0f} {unit}s [{elapsed} gone, {remaining} left]",
    )


def say(note: str) -> None:
    tqdm.write(note, file=sys.stderr)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
