from dataclasses import replace

import pytest

from annotate.services.items import add_items
from protocols.errors import InputError
from protocols.loading import read_protocol_source
from tests.support.studies import build_items, make_study

pytestmark = pytest.mark.django_db


def test_a_repeated_import_adds_only_new_items():
    study = make_study(count=20)

    assert add_items(study, build_items(1500)) == 1480
    assert study.items.count() == 1500


def test_another_sentence_under_a_known_id_imports_nothing():
    study = make_study(count=1)
    conflicting_item = replace(build_items(1)[0], id="s1:2", text="A cat purred at number one.")

    with pytest.raises(InputError, match="another sentence with the id 's1'"):
        add_items(study, [*build_items(5, first=2), conflicting_item])
    assert study.items.count() == 1


def test_a_quoted_column_may_have_the_name_of_a_field():
    protocol_source = read_protocol_source("genericity-argument")
    study = make_study(protocol_source.replace("[items]", '[items]\ncolumns = ["tag"]'), count=0)
    item = replace(build_items(1)[0], attributes=frozendict(tag="quoted"))

    assert [add_items(study, [item]) for _ in range(2)] == [1, 0]
    assert study.items.values_list("tag", "attributes").get() == ("VERB", {"tag": "quoted"})


def test_a_stored_item_keeps_its_highlight_when_its_corpus_is_imported_again():
    study = make_study(count=2)
    stored_marks = list(study.items.values_list("marks", flat=True))
    wider_items = [
        replace(item, marks=((0, len(item.text), "argument"),)) for item in build_items(2)
    ]

    assert add_items(study, wider_items) == 0
    assert list(study.items.values_list("marks", flat=True)) == stored_marks
    with pytest.raises(InputError, match="another item with the id"):
        add_items(study, [replace(wider_items[0], span=(1, 9))])
