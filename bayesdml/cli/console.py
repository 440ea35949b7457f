"""Messages for the person at the terminal."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

# A screenful. Beyond it, columns that are read alike share a line.
_MOST_COLUMN_LINES, _LONGEST_NAME = 40, 30


def say(message: str) -> None:
    """Print one line on standard error. A fit is not abandoned because nobody is listening."""
    with suppress(OSError):
        print(" ".join(message.splitlines()), file=sys.stderr, flush=True)


def show_columns(summary: "pd.DataFrame") -> None:
    """Print how each column is read, unless they are all complete columns of numbers."""
    if (summary["type"].isin(["number", "amount"]) & (summary["missing"] == 0)).all():
        return
    names = [repr(name)[1:-1][:_LONGEST_NAME] for name in summary.index]
    rows = list(zip(names, summary["type"], summary["missing"], summary["note"], strict=True))
    if len(rows) > _MOST_COLUMN_LINES:
        alike = summary.assign(name=names).groupby(["type", "note"], sort=False)
        rows = [(_first(part["name"]), kind, part["missing"].sum(), note) for (kind, note), part in alike]
    width = max(len(row[0]) for row in rows)
    say("How the columns are read; --column-types changes that:")
    for name, kind, missing, note in rows:
        remarks = filter(None, [note, f"{missing:,} missing" if missing else ""])
        say(f"  {name:<{width}}  {kind:<8}  {', '.join(remarks)}".rstrip())


def _first(names: "pd.Series") -> str:
    return names.iloc[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")
