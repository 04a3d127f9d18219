"""CSV and plain-text formatting of result tables."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

type TableRow = dict[str, Any]  # values by column name

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def format_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Returns `rows` as CSV, with strings escaped so that no spreadsheet evaluates them."""
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, rows[0], lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({column: _escape_formula(value) for column, value in row.items()})
    return buffer.getvalue()


def format_text_table(rows: Sequence[Mapping[str, str]], max_row_count: int) -> list[str]:
    """Returns the lines of an aligned table with a header, truncated to `max_row_count` rows."""
    header = {column: column for column in rows[0]}
    visible_rows = [header, *rows[:max_row_count]]
    widths = {column: max(len(row[column]) for row in visible_rows) for column in header}
    lines = [
        "".join(f"  {row[column]:{width}}" for column, width in widths.items()).rstrip()
        for row in visible_rows
    ]
    if len(rows) > max_row_count:
        lines.append(f"  and {len(rows) - max_row_count} more")
    return lines


def format_number(value: float) -> str:
    """Returns `value` with three significant digits or as an integer, and "" for NaN."""
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _escape_formula(value: object) -> object:
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value
