from analysis.papers import PAPER_PROPERTIES, select_ordinal_scales
from analysis.papers.configurations import configurations
from analysis.papers.contrasts import subject_minus_object
from analysis.papers.roles import read_roles, role_alignment
from analysis.readers import read_responses
from tests.reproduce.markdown import format_number, format_table, join_blocks

TITLE = "2015: subjects, objects and roles"
RELEASE = "protoroles/protoroles_eng_pb_08302015.tsv.gz"
PUBLISHED_AGENT_MEANS = {"instigation": 4.9, "volition": 4.8, "awareness": 4.9}


def build_markdown(data_directory):
    release_responses = read_responses(data_directory / RELEASE)
    responses = release_responses.table
    configuration_counts = configurations(
        responses, select_ordinal_scales(responses, release_responses.scales)
    )
    alignment = role_alignment(
        responses, read_roles(data_directory / "protoroles/verbnet_roles.tsv")
    )
    agent_means = alignment.means.query("role == 'agent'").set_index("property")["mean"]
    contrasts = subject_minus_object(responses).set_index(["property", "n/a"])
    return join_blocks(
        f"From the whole release: {len(release_responses.items):,} arguments, "
        "each rated by one annotator.",
        format_table(
            ["Statistic", "Paper", "Ours", "Why they differ"],
            [
                [
                    "Property configurations",
                    "about 800",
                    len(configuration_counts),
                    "The paper rounds.",
                ],
                *(
                    [
                        f"VerbNet's Agent: {property_name}",
                        format_number(published_mean, 1),
                        agent_means[property_name],
                        _explain_difference(published_mean, agent_means[property_name]),
                    ]
                    for property_name, published_mean in PUBLISHED_AGENT_MEANS.items()
                ),
            ],
        ),
        f"""Roles are SemLink's, by the verb's sense and the PropBank label. They cover
        {alignment.matched_count:,} of the arguments.""",
        "### Subject minus object",
        """The mean difference in rating between the subject and the object of one verb token, with
        its 95% t interval. Dowty's theory, which the paper tests, puts the properties of
        proto-agents above 0 and those of proto-patients below.""",
        format_table(
            ["Property", "Pairs", "With N/A", "Pairs without N/A", "Without N/A"],
            [
                [
                    property_name,
                    *_format_contrast(contrasts.loc[property_name, "kept"]),
                    *_format_contrast(contrasts.loc[property_name, "dropped"]),
                ]
                for property_name in PAPER_PROPERTIES
            ],
        ),
        """An N/A rating is nearly always 1. Without those, only the pairs remain in which the
        question makes sense of both arguments.""",
    )


def _explain_difference(published_value, computed_value):
    return "The paper rounds." if round(computed_value, 1) == published_value else "Not explained."


def _format_contrast(row):
    formatted_interval = (
        f"[{format_number(row['difference_lower'])}, {format_number(row['difference_upper'])}]"
    )
    return int(row["pairs"]), f"{format_number(row['difference'])} {formatted_interval}"
