"""The `bayesdml` command. Nothing heavy is imported until the arguments are known to be good."""

import os
import sys
import warnings
from collections.abc import Sequence

from bayesdml.cli.arguments import UsageError, build_parser, check_combinations
from bayesdml.cli.console import say

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except UsageError as error:
        say(f"bayesdml: error: {error}")
        return 2
    except KeyboardInterrupt:
        say("bayesdml: interrupted")
        return 130
    except BrokenPipeError:
        _drop_output()
        return 141
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        say(f"bayesdml: error: {where}{error.strerror or error}")
        if not error.filename and error.errno:
            _drop_output()
        return 1
    except MemoryError:
        say("bayesdml: error: Out of memory. Use fewer rows or columns, or lower max_dims in a recipe.")
        return 1
    except (ValueError, ImportError, FloatingPointError) as error:
        from bayesdml.features.table.messages import TableError

        for problem in str(error).split("\n") if isinstance(error, TableError) else [error]:
            say(f"bayesdml: error: {problem}")
        return 1
    return status


def _run(argv: Sequence[str]) -> int:
    parser = build_parser()
    if not argv:
        parser.print_help(sys.stderr)
        return 2
    try:
        arguments = parser.parse_args(argv)
    except SystemExit:  # after --help or --version
        return 0
    check_combinations(arguments)
    from bayesdml.cli import commands

    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        # Estimators repeat, under the name of their argument, what has been said of the file.
        warnings.filterwarnings("ignore", r"(X|y|answers): ", UserWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"bayesdml: warning: {message}")
        commands.run(arguments)
    return 0


def _drop_output() -> None:
    """Python flushes standard output at exit, which would fail a second time, with a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
