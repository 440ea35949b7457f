"""Size limits. Each is checked before the cells are read, wherever the format declares its size."""

MOST_ROWS = 20_000_000
MOST_COLUMNS = 200_000
MOST_CELLS = 2_000_000_000
MOST_FILE_BYTES = 32 * 2**30
MOST_WORKBOOK_BYTES = 2 * 2**30
MOST_LINE_LENGTH = 16 * 2**20


def check_limit(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ValueError(
            f"the table exceeds the limit of {limit:,} {unit}. Use a part of it, or pass arrays from Python."
        )


def check_shape(n_rows: int, n_columns: int) -> None:
    check_limit(n_rows, MOST_ROWS, "rows")
    check_limit(n_columns, MOST_COLUMNS, "columns")
    check_limit(n_rows * n_columns, MOST_CELLS, "cells")
