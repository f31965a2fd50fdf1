"""Markdown formatting for the parts of docs/reproduction.md."""

import math
import textwrap


def format_number(value, decimal_places=2):
    """Format `value` to `decimal_places` with a Unicode minus sign; None and NaN give a dash."""
    if value is None or math.isnan(value):
        return "–"
    return f"{value:z,.{decimal_places}f}".replace("-", "−")


def format_table(header, rows, decimal_places=2):
    """Return a Markdown table of `header` and `rows`, with `decimal_places` decimals for floats."""

    def format_cell(cell_value):
        if isinstance(cell_value, str):
            return cell_value.replace("|", r"\|")
        return format_number(cell_value, decimal_places if isinstance(cell_value, float) else 0)

    table_lines = [f"| {' | '.join(map(format_cell, row))} |" for row in [header, *rows]]
    return "\n".join([table_lines[0], "|---" * len(header) + "|", *table_lines[1:]])


def join_blocks(*blocks):
    """Join `blocks` with blank lines, and wrap each paragraph block to 100 columns."""
    return "\n\n".join(
        block
        if block.startswith(("#", "|", "- ", "```"))
        else textwrap.fill(" ".join(block.split()), 100, break_on_hyphens=False)
        for block in blocks
    )
