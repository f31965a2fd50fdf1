from tests.reproduce.markdown import format_table, join_blocks

TITLE = "What cannot be reproduced"

UNAVAILABLE_RESULTS = [
    [
        "2015: the nonce experiment",
        "Its judgments are not in the release.",
        "`crowdsem nonce` makes such items, and `explore subject-object` analyses them.",
    ],
    [
        "2015: the choice of its annotator (mean pairwise κ 0.576)",
        "The release holds only the chosen annotator's ratings.",
        "The report ranks a study's annotators in the same way.",
    ],
    [
        "2015: Full with the paper's verb vectors",
        "They are not in the release.",
        "`explore labelers --vectors` takes any file in GloVe's format.",
    ],
    [
        "2019: the fits of the validation study (Tables 1 and 2)",
        "Its judgments are not public.",
        "Chance agreement follows from the published fits. The models are checked against lme4.",
    ],
    [
        "2019: the comparison with SitEnt (F of 0.61 eventive, 0.60 stative, 0.50 habitual, "
        "0.71 generic)",
        "The crowd's judgments of those clauses are not public.",
        "The tests use simulated categories, and a shuffled control.",
    ],
    [
        "2019: the predictors' eventivity features",
        "The LCS lexicon could not be found.",
        "`--lexicons` takes any table of lemmas.",
    ],
]


def build_markdown(data_directory):
    return join_blocks(
        format_table(["Published result", "Reason", "Alternative"], UNAVAILABLE_RESULTS)
    )
