import pytest

from protocols.errors import InputError


@pytest.fixture(scope="session")
def write_file(tmp_path_factory):
    """A function that writes `content`, text or bytes, to `file_name` in a new directory."""

    def write_content(content, file_name="file.csv"):
        path = tmp_path_factory.mktemp("input") / file_name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture(scope="session")
def catch_input_error():
    """A function that calls and exhausts `reader`, and returns the InputError that it raises."""

    def call_reader(reader, *args, **reader_options):
        with pytest.raises(InputError) as exception_info:
            list(reader(*args, **reader_options))
        return exception_info.value

    return call_reader
