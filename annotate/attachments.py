"""HTTP responses that a client saves as files, for the dashboard and the API."""

from collections.abc import Iterable, Sequence

from django.http import HttpResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header

from protocols.tables.writer import Row, stream_table


def build_streaming_attachment(
    chunks: Iterable[bytes] | Iterable[str], file_name: str, media_type: str
) -> StreamingHttpResponse:
    """Return a response that streams `chunks` as the attachment `file_name` of `media_type`."""
    return StreamingHttpResponse(chunks, headers=_build_headers(file_name, media_type))


def build_text_attachment(text: str, file_name: str, media_type: str) -> HttpResponse:
    """Return a response with `text` as the attachment `file_name` of `media_type`."""
    return HttpResponse(text, headers=_build_headers(file_name, media_type))


def build_csv_attachment(
    file_name: str, column_names: Sequence[str], rows: Iterable[Row]
) -> HttpResponse:
    """Return a response with `rows` as the CSV download `file_name`, under `column_names`."""
    return build_text_attachment("".join(stream_table(column_names, rows)), file_name, "text/csv")


def _build_headers(file_name: str, media_type: str) -> dict[str, str | None]:
    return {
        "Content-Type": media_type + ("; charset=utf-8" if media_type.startswith("text/") else ""),
        "Content-Disposition": content_disposition_header(True, file_name),
        "Cache-Control": "private, no-store",
    }
