"""A pseudonym on the dashboard links to its worker's page."""

import pytest

from annotate.models.studies import Role
from annotate.services.workers.moderation import exclude_worker
from annotate.web.dashboard.tags import link_workers
from tests.support.dashboard import build_url, sign_in_user
from tests.support.results import fill_batch
from tests.support.studies import make_study


@pytest.mark.django_db
def test_only_pseudonyms_of_workers_are_linked_and_other_text_is_escaped(django_assert_num_queries):
    study = make_study(count=0)
    for worker_number in (2, 3, 4, 7, 12, 12345):
        study.workers.create(number=worker_number, market="link", external_id=str(worker_number))
    unlinked_text = "w0007.csv, news-w0002, w0003@lab.test, w0000, w12, raw0004, w2024, w00007"

    with django_assert_num_queries(1):
        linked_html = link_workers(f"<b>w0007</b> {unlinked_text} and w12345.", study)

    assert linked_html == (
        f'&lt;b&gt;<a href="{build_url("worker", study, 7)}">w0007</a>&lt;/b&gt; {unlinked_text} '
        f'and <a href="{build_url("worker", study, 12345)}">w12345</a>.'
    )


@pytest.mark.django_db
def test_a_viewer_can_follow_a_pseudonym_from_each_page():
    study = make_study(count=1)
    fill_batch(study, redundancy=2)
    exclude_worker(study.workers.get(number=1), "Too fast", "ada")
    study.workers.get(number=1).assignments.update(comment="Hard to read.")
    viewer_client, worker_url = (
        sign_in_user("vi", study, Role.VIEWER),
        build_url("worker", study, 1),
    )
    page_urls = [build_url(url_name, study) for url_name in ("study", "log", "comments", "workers")]

    for page_url in (*page_urls, build_url("item", study, study.items.get().pk)):
        page_html = viewer_client.get(page_url).text
        link_count = page_html.count(f'<a href="{worker_url}">w0001</a>')
        assert link_count == page_html.count("w0001") > 0, page_url
    assert viewer_client.get(worker_url).status_code == 200
