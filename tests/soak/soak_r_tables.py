"""R's default readers return every cell of a written table."""

import shutil
import subprocess

import pytest

from protocols.tables.writer import stream_table
from tests.protocols.tables.test_other_programs import COLUMNS, build_rows

# Prints each cell, row by row, as the hexadecimal digits of its bytes.
R_SCRIPT = """
table <- match.fun(commandArgs(TRUE)[1])(commandArgs(TRUE)[2])
for (cell in t(as.matrix(table))) cat(charToRaw(cell), "\\n")
"""


@pytest.mark.skipif(not shutil.which("Rscript"), reason="Rscript is not installed")
@pytest.mark.parametrize(("delimiter", "reader_name"), [(",", "read.csv"), ("\t", "read.delim")])
def test_r_reads_every_cell(tmp_path, delimiter, reader_name):
    rows, table_path, script_path = build_rows(delimiter), tmp_path / "table", tmp_path / "read.R"
    table_path.write_text("".join(stream_table(COLUMNS, rows, delimiter)), "utf-8")
    script_path.write_text(R_SCRIPT)

    output = subprocess.check_output(["Rscript", script_path, reader_name, table_path], text=True)

    cells = [bytes.fromhex(line).decode() for line in output.splitlines()]
    assert cells == [cell for row in rows for cell in row]
