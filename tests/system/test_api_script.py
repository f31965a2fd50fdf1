"""The documented script, from an empty site with Celery to the release bundle."""

import csv
import html
import re
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import httpx

from annotate.demo import CORPUS_PATH
from tests.support.crowd import SENTENCE_PATTERN
from tests.support.forms import HtmlForm

SCRIPT_PATH = Path(__file__).parents[2] / "docs" / "examples" / "whole_study.py"


class ScreenedAnnotator:
    """A worker who opens `url` and passes the screening. Their first HIT is then open."""

    def __init__(self, client, url):
        self.client, self.page = client, client.get(url)
        while not re.search(r"/\d+/$", self.page.url.path):
            self.submit_form()

    def submit_form(self, is_inverted=False):
        """Submit the open form, with the opposite of each item's answer if `is_inverted`."""
        form = HtmlForm(self.page.text)
        first_options = {field_name: options[0] for field_name, options in form.radios.items()}
        form_data = form.build_post_data() | first_options
        for position, sentence_html in enumerate(SENTENCE_PATTERN.findall(self.page.text), 1):
            sentence = html.unescape(re.sub("<.*?>", "", sentence_html))
            # The rule is correct for the control items, and arbitrary for the corpus.
            is_particular = sentence.startswith(("My ", "The "))
            form_data[f"{position}.particular"] = str(is_particular != is_inverted).lower()
        self.page = self.client.post(self.page.url, data=form_data).raise_for_status()

    def complete_hits(self):
        while HtmlForm(self.page.text).radios:
            self.submit_form()


def read_links(script_process, link_count, output_lines):
    """Append the script's output to `output_lines` until it has printed `link_count` more links."""
    links = []
    while len(links) < link_count:
        output_lines.append(output_line := script_process.stdout.readline())
        assert output_line, output_lines
        links += re.findall(r"Link for \w+: (\S+)", output_line)
    return links


def test_the_script_runs_and_corrects_a_whole_study(site, tmp_path):
    site.run("user", "add", "ada", "--link")
    token = site.run("user", "token", "ada").stdout.strip()
    site.serve()
    command = [sys.executable, SCRIPT_PATH, CORPUS_PATH, tmp_path / "out"]
    environment, output_lines = site.environment | {"CROWDSEM_TOKEN": token}, []

    with (
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process,
        httpx.Client(follow_redirects=True, timeout=60) as client,
    ):
        try:
            links = read_links(process, 3, output_lines)
            first, inaccurate, third = (ScreenedAnnotator(client, url) for url in links)
            for annotator in (first, inaccurate, third):
                annotator.submit_form(is_inverted=annotator is inaccurate)
            fourth = ScreenedAnnotator(client, *read_links(process, 1, output_lines))
            assert "wether" in first.page.text
            assert "Say whether" in fourth.page.text
            for annotator in (first, third, fourth):
                annotator.complete_hits()
            output = "".join([*output_lines, process.communicate(timeout=300)[0]])
        finally:
            process.kill()

    assert process.returncode == 0
    assert "Excluded w0002\nLaunched batch 2 for 20 cents\n" in output
    assert "\nparticular: alpha = 1.0\n" in output
    labels_csv = (tmp_path / "out" / "labels.csv").read_text()
    assert [row["responses"] for row in csv.DictReader(labels_csv.splitlines())] == ["3"] * 19
    assert re.search("Withdrew (.+)", output)[1] + "," not in labels_csv
    assert ZipFile(tmp_path / "out" / "release.zip").read("data/labels.csv").decode() == labels_csv
