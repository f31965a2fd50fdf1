from analysis.features.lexicons import load_lexicons
from analysis.papers import PAPER_PROPERTIES
from analysis.papers.labelers import label_protoroles
from analysis.readers import read_responses
from tests.reproduce.markdown import format_number, format_table, join_blocks
from tests.reproduce.protoroles import RELEASE

TITLE = "2015: proto-role labeling"
PUBLISHED_FULL_ACCURACY = (82.9, 74.9, 75.5, 75.2, 67.1, 64.8, 72.0, 82.3, 72.3, 58.0, 69.0)


def build_markdown(data_directory):
    release_responses = read_responses(data_directory / RELEASE)
    lexicons = load_lexicons(data_directory / "lexicons")
    labeler_results = label_protoroles(
        release_responses.table, release_responses.scales, lexicons=lexicons
    )
    accuracy_rows = labeler_results.accuracy
    test_accuracy = accuracy_rows.pivot(index="property", columns="labeler", values="test")
    test_accuracy = test_accuracy.loc[list(PAPER_PROPERTIES), accuracy_rows["labeler"].unique()]
    test_accuracy.insert(0, "Paper's Full", PUBLISHED_FULL_ACCURACY)
    dev_accuracy = accuracy_rows.groupby("labeler", sort=False)["dev"].mean()
    accuracy_without_lexicons = (
        label_protoroles(release_responses.table, release_responses.scales)
        .accuracy.groupby("labeler")["test"]
        .mean()
    )
    formatted_split_sizes = ", ".join(
        f"{item_count:,} {split_name}"
        for split_name, item_count in labeler_results.split.sizes.items()
    )
    return join_blocks(
        f"""Test accuracy in percent, over the classes 1, 3, 5 and N/A, on the release's own split
        ({formatted_split_sizes}). Every labeler learns from train alone. Features and penalties
        were chosen on dev.
        [Paper analyses](paper-analyses.md#proto-role-labelers) describes each labeler.""",
        format_table(
            ["Property", *test_accuracy.columns],
            [
                *test_accuracy.itertuples(),
                ["**Mean**", *test_accuracy.mean()],
                ["Mean on dev", "–", *dev_accuracy],
            ],
            decimal_places=1,
        ),
        """Our Full differs from the paper's in its vector for the verb. The public data has no
        word vectors, so ours is one-hot, which lets it learn each frequent verb exactly. That is a
        likely cause of the gap, but it cannot be tested without the paper's vectors.""",
        f"""Crossed is the labeler to compare with Full: it needs only a parse and lexicons (here
        VerbNet, FrameNet, WordNet and concreteness). Crossed + PropBank also reads the release's
        gold sense and argument label, which the paper's labelers do not. Without lexicons the two
        score {format_number(accuracy_without_lexicons["Crossed"], 1)} and
        {format_number(accuracy_without_lexicons["Crossed + PropBank"], 1)}. The release has no
        sentences, so no labeler sees the argument's words.""",
    )
