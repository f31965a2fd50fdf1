"""Reading input files: UTF-8 text, optionally gzipped, with any line endings and a size limit."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from protocols.errors import InputError

type FilePath = str | Path

MEGABYTE = 1_000_000
MAX_LINE_CHARACTERS = 100_000
# Only .xlsx can be read. The others are rejected with advice on how to save them.
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")

FORMULA_SIGNS = r"=+\-@＝＋－＠"
"""The content of a character class: the signs with which a spreadsheet formula can start."""

_FORMULA_PREFIX_PATTERN = re.compile(rf"^['\"\s]*+[{FORMULA_SIGNS}]['\"\s{FORMULA_SIGNS}]*+")
_GZIP_MAGIC = b"\x1f\x8b"
# Decoding leaves a lone surrogate for each byte that is not UTF-8. UTF-16 contains NULs.
_INVALID_CHARACTER_PATTERN = re.compile("[\0\udc80-\udcff]")
_SPLIT_PATTERN = re.compile(r"(?<![^\W\d_])(train|dev|test)(?![^\W\d_])")


def decode_argument(argument: str) -> str:
    """Return a file name or command `argument` decoded as UTF-8, whatever the locale."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def get_file_name(path: FilePath) -> str:
    """Return the last component of `path`, without a `.gz` suffix."""
    return re.sub(r"(?i)\.gz$", "", decode_argument(Path(path).name))


def get_suffix(path: FilePath) -> str:
    """Return the lower-case suffix of `path`, ignoring `.gz`."""
    return Path(get_file_name(path)).suffix.lower()


def build_positional_id(file_name: str, position: int) -> str:
    """Return the default id of the sentence at the 1-based `position` in `file_name`.

    The id omits leading characters that would make it a formula in a spreadsheet.
    """
    return f"{_FORMULA_PREFIX_PATTERN.sub('', file_name)} sent_{position}"


def infer_split(path: FilePath) -> str:
    """Return train, dev or test if the name of `path` has exactly one of these words, else an empty
    string.
    """
    split_names = set(_SPLIT_PATTERN.findall(get_file_name(path).lower()))
    return split_names.pop() if len(split_names) == 1 else ""


def quote_value(value: str) -> str:
    """Return `value` quoted for an error message, truncated to 60 characters."""
    return repr(value if len(value) <= 60 else value[:60] + "…")


def read_bytes(path: FilePath, max_bytes: int) -> bytes:
    """Return the decompressed content of `path`. Raises InputError beyond `max_bytes`."""
    with _open_binary(path, max_bytes) as stream:
        content = b"".join(_read_byte_blocks(stream, max_bytes))
    check_size(len(content), max_bytes, str(path))
    return content


def read_text(path: FilePath, max_bytes: int) -> str:
    """Return the text of `path`. Raises InputError beyond `max_bytes`, or if it is not UTF-8."""
    return "".join(read_blocks(path, max_bytes))


def read_blocks(path: FilePath, max_bytes: int) -> Iterator[str]:
    """Yield the text of `path` in blocks that need not end at a line boundary.

    Raises InputError if the content exceeds `max_bytes` or is not UTF-8.
    """
    line_number, char_count = 1, 0
    with _open_binary(path, max_bytes) as stream, _wrap_text(stream) as text:
        while block := text.read(MEGABYTE):
            _check_encoding(block, str(path), line_number)
            line_number, char_count = line_number + block.count("\n"), char_count + len(block)
            check_size(char_count, max_bytes, str(path))
            yield block


def read_lines(path: FilePath, max_bytes: int) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line of `path`, without the line ending.

    Raises InputError if the content exceeds `max_bytes` or is not UTF-8, or if a line exceeds
    `MAX_LINE_CHARACTERS`.
    """
    file_name = str(path)
    with _open_binary(path, max_bytes) as stream, _wrap_text(stream) as text:
        lines = iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), "")
        for line_number, line in enumerate(lines, 1):
            _check_encoding(line, file_name, line_number)
            check_length("line", len(line), MAX_LINE_CHARACTERS, file_name, line_number)
            yield line_number, line.rstrip("\n")


def decode_text(content: bytes, file: str | None = None) -> str:
    """Return `content` as text with LF line endings and no BOM.

    Raises InputError, naming `file`, if `content` is not UTF-8.
    """
    text = _wrap_text(io.BytesIO(content)).read()
    _check_encoding(text, file, 1)
    return text


def check_length(label: str, length: int, limit: int, file: str, line: int) -> None:
    """Raise InputError at `line` of `file` if `length`, in characters, exceeds `limit`.

    `label` identifies the value in the error message.
    """
    if length > limit:
        message = f"the {label} is longer than the limit of {limit:,} characters"
        raise InputError(message, file, line)


def check_size(byte_count: int, max_bytes: int, file: str | None) -> None:
    """Raise InputError if `byte_count`, the decompressed size of `file`, exceeds `max_bytes`."""
    if byte_count > max_bytes:
        message = f"the file, unzipped, is larger than the limit of {max_bytes / MEGABYTE:,g} MB"
        raise InputError(message, file)


@contextmanager
def _open_binary(path: FilePath, max_bytes: int) -> Iterator[io.BufferedIOBase]:
    """Open `path` as a binary stream, decompressing gzip.

    Raises InputError if `path` is unreadable, or is seekable and its content exceeds `max_bytes`.
    """
    try:
        with Path(path).open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file
            if file.seekable():
                byte_count = sum(map(len, _read_byte_blocks(stream, max_bytes)))
                check_size(byte_count, max_bytes, str(path))
                stream.seek(0)
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError("the gzip file is corrupt or truncated", str(path)) from error
    except OSError as error:
        raise InputError(error.strerror or str(error), str(path)) from error


def _read_byte_blocks(stream: io.BufferedIOBase, max_bytes: int) -> Iterator[bytes]:
    """Yield blocks of `stream` until it ends or their total size exceeds `max_bytes`."""
    while max_bytes >= 0 and (block := stream.read(MEGABYTE)):
        max_bytes -= len(block)
        yield block


def _wrap_text(stream: io.BufferedIOBase) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")  # type: ignore[arg-type]


def _check_encoding(text: str, file_name: str | None, first_line: int) -> None:
    """Raise InputError if `text`, from `first_line` of `file_name`, was not valid UTF-8."""
    if ("\0" in text or not text.isascii()) and (match := _INVALID_CHARACTER_PATTERN.search(text)):
        invalid_byte = ord(match[0]) & 0xFF
        message = f"this is not UTF-8 text (byte 0x{invalid_byte:02X}); save the file as UTF-8"
        raise InputError(message, file_name, first_line + text.count("\n", 0, match.start()))
