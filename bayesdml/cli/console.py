"""Messages for the person at the terminal."""

import sys
from contextlib import suppress


def say(message: str) -> None:
    """Print one line on standard error. A fit is not abandoned because nobody is listening."""
    with suppress(OSError):
        print(" ".join(message.splitlines()), file=sys.stderr, flush=True)
