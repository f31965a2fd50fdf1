"""docs/reproduction.md: a fixed introduction, then one `##` section for each part."""

import re

PART_NAMES = (
    *("protoroles", "labelers"),
    *("agreement", "labels", "correlations", "prediction"),
    "unavailable",
)
INTRODUCTION = """\
# Reproducing the papers

The published results of two papers, beside what crowdsem computes from their public data.

- **2015**: Reisinger, Rudinger, Ferraro, Harman, Rawlins and Van Durme, "Semantic Proto-Roles",
  TACL 3.
- **2019**: Govindarajan, Van Durme and White, "Decomposing Generalization", TACL 7.

The judgments are those of the papers' own annotators, released under CC BY-SA 4.0. This page is
generated from `tests/reproduce/`, so edit it there.

```sh
export CROWDSEM_TEST_DATA=/path/to/data
make reproduce                          # every part
python -m tests.reproduce protoroles    # one part; the others keep their text
```
"""


def parse_parts(text):
    """Return the Markdown under each part's marker in `text`, keyed by the part's name."""
    _, *split_segments = re.split(r"^<!-- part: (\w+) -->$", text, flags=re.MULTILINE)
    return {
        part_name: markdown.strip()
        for part_name, markdown in zip(split_segments[::2], split_segments[1::2], strict=True)
    }


def update_page(path, part_name, title, markdown):
    """Replace the section of `part_name` in the page at `path` with `title` and `markdown`."""
    markdown_by_part = parse_parts(path.read_text("utf-8")) if path.exists() else {}
    markdown_by_part[part_name] = f"## {title}\n\n{markdown.strip()}"
    sections = [
        f"<!-- part: {section_name} -->\n\n{markdown_by_part[section_name]}\n"
        for section_name in PART_NAMES
        if section_name in markdown_by_part
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([INTRODUCTION, *sections]), "utf-8")
