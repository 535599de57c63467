"""Standard output for tables, and standard error for all else. Users' text is never read as markup."""

import re

from rich.console import Console

output = Console(markup=False, emoji=False, highlight=False)
errors = Console(markup=False, emoji=False, highlight=False, stderr=True)


def plain(text: str) -> str:
    """One line, with no control characters for a terminal to obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def note(text: str) -> None:
    errors.print(plain(text), soft_wrap=True)


def duration(seconds: float) -> str:
    for unit, size in ("days", 86_400), ("h", 3_600):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds / 60:.0f} min" if seconds >= 600 else f"{seconds:.0f} s"
