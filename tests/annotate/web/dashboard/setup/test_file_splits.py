import pytest
from django.core.files.base import ContentFile

from annotate.demo import CORPUS_PATH
from annotate.services.items import imports
from tests.support.dashboard import build_url, sign_in_user
from tests.support.studies import make_study, run_jobs


@pytest.mark.django_db
def test_the_launch_page_shows_the_split_of_each_file_until_its_items_are_removed():
    client = sign_in_user("ada")
    study = make_study(count=0, owner=client.user)
    corpus_file = ContentFile(CORPUS_PATH.read_bytes(), name="news-dev.conllu")
    imports.enqueue_file_import(study, [corpus_file], "ada")
    imports.enqueue_file_import(study, [ContentFile(b"text\n[Owls] hunt.\n", name="a.csv")], "ada")
    run_jobs()

    page_html = client.get(build_url("launch", study)).text

    assert "news-dev.conllu: the dev split, by its name." in page_html
    assert "a.csv: no split, except where a split column gives one." in page_html

    imports.enqueue_item_removal(study, "ada")
    imports.enqueue_file_import(study, [ContentFile(b"text\n[Bees] hum.\n", name="b.csv")], "ada")
    run_jobs()

    page_html = client.get(build_url("launch", study)).text
    assert ("a.csv" in page_html, "b.csv" in page_html) == (False, True)
