"""A progress bar that appears only for long work, on a terminal or in a notebook."""

import sys

from tqdm import tqdm

_QUIET_SECONDS = 2.0


def progress_bar(description: str, total: int | None, enabled: bool = True) -> tqdm:
    """Use as a context manager, and call update() once per step."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        desc=description, total=total, delay=_QUIET_SECONDS, leave=False, disable=not (enabled and watched)
    )
