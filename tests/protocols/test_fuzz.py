"""Corrupt input is either read or rejected with InputError, never with another exception."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocols.errors import InputError
from protocols.item_types import ITEM_TYPES
from protocols.loading import load_protocol
from protocols.nonce import parse_verbs
from protocols.sources import read_items
from tests.protocols.samples import OWLS_CONLLU, build_protocol, format_conllu_row
from tests.protocols.test_loading import PROTOCOL_SOURCE

PROTOCOLS = [build_protocol(kind) for kind in ITEM_TYPES]
SEED_FILES = {
    "a.conllu": f"# sent_id = a\n# text = Owls hunt mice\n{OWLS_CONLLU}"
    f"{format_conllu_row('1-2', 'du')}{OWLS_CONLLU}",
    "brackets.csv": 'Title\nitem,text,split\na,"[Owls] {hunt}, I hear",dev\nb,[[I]] {see},\n',
    "offsets.tsv": 'text\tstart\tend\n"Owls, hunt"\t0\t4\nI see\t2\t5\n',
    "a.toml": PROTOCOL_SOURCE,
    "a.verbs": "eat, dive dove\nstop\n",
}
INSERTIONS = [*"\t\n\r ,;\"'[]{}=#.-_019\\\0\ufeff\u2028é", '"""', ""]


def read_with_every_reader(path):
    with suppress(InputError):
        if path.suffix == ".toml":
            assert load_protocol(path).properties
        elif path.suffix == ".verbs":
            assert parse_verbs(path.read_bytes().decode(errors="replace"))
    for protocol in PROTOCOLS if path.suffix not in (".toml", ".verbs") else ():
        with suppress(InputError):
            for item in read_items([path], protocol):
                assert set(item.targets) == set(protocol.item_type.targets)
                assert all(
                    item.text[start_offset:end_offset].strip()
                    for start_offset, end_offset, _ in item.marks
                )


EDIT_STRATEGY = st.tuples(st.integers(0, 999), st.integers(0, 4), st.sampled_from(INSERTIONS))


@pytest.mark.parametrize("file_name", SEED_FILES)
@settings(max_examples=50)
@given(edits=st.lists(EDIT_STRATEGY, min_size=1, max_size=4))
def test_a_corrupt_file_is_read_or_rejected(write_file, file_name, edits):
    text = SEED_FILES[file_name]
    for position, deletion_length, insertion in edits:
        start_offset = position % len(text)
        text = text[:start_offset] + insertion + text[start_offset + deletion_length :]

    read_with_every_reader(write_file(text, file_name))
