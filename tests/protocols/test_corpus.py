import gzip

import pytest

from protocols.corpus import read_corpus
from protocols.files import infer_split
from protocols.sources import read_items
from tests.protocols.samples import (
    BUILTIN_BY_KIND,
    OWLS_CONLLU,
    build_conllu,
    build_protocol,
    format_conllu_row,
    format_marked_text,
)


@pytest.fixture
def read_sentences(write_file):
    return lambda content, file_name="a.conllu": list(read_corpus([write_file(content, file_name)]))


@pytest.fixture
def read_marked_texts(write_file):
    def read_and_format(content, kind):
        return list(
            map(
                format_marked_text,
                read_items([write_file(content, "a.conllu")], build_protocol(kind)),
            )
        )

    return read_and_format


def test_ids_without_sent_id_come_from_the_file_name_and_position(read_sentences):
    sentences = read_sentences(gzip.compress((OWLS_CONLLU * 2).encode()), "birds-dev.conllu.gz")

    assert [(sentence.id, sentence.split) for sentence in sentences] == [
        ("birds-dev.conllu sent_1", "dev"),
        ("birds-dev.conllu sent_2", "dev"),
    ]


def test_a_sent_id_is_preserved_verbatim(read_sentences):
    assert [
        sentence.id for sentence in read_sentences(f"# sent_id = 007\n{OWLS_CONLLU}{OWLS_CONLLU}")
    ] == [
        "007",
        "a.conllu sent_2",
    ]


@pytest.mark.parametrize(
    ("file_name", "split"),
    [
        ("en_ewt-ud-train.conllu.gz", "train"),
        ("TEST.csv", "test"),
        ("dev2.conllu", "dev"),
        ("contest.conllu", ""),
        ("train-and-dev.conllu", ""),
        ("train/news.conllu", ""),
    ],
)
def test_the_split_is_a_word_of_the_file_name(file_name, split):
    assert infer_split(file_name) == split


@pytest.mark.parametrize(
    "transform_text",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " \n"),
        lambda text: "\n\n" + text.replace("\n\n", "\n\t\n\n"),
        lambda text: text.replace("# sent_id", "\ufeff# sent_id"),
        str.rstrip,
    ],
)
def test_a_resaved_file_reads_like_a_clean_one(read_sentences, transform_text):
    sentences = read_sentences(
        transform_text(f"# sent_id = a\n{OWLS_CONLLU}# sent_id = b\n{OWLS_CONLLU}")
    )

    assert [(sentence.id, sentence.text) for sentence in sentences] == [
        ("a", "Owls hunt mice"),
        ("b", "Owls hunt mice"),
    ]


def test_the_text_follows_space_after(read_sentences):
    conllu_text = (
        format_conllu_row(1, "Owls", "NOUN", 2, "nsubj", misc="CorrectSpaceAfter=No")
        + format_conllu_row(2, "hunt", "VERB", 0, "root", misc="Gloss=x|SpaceAfter=No")
        + format_conllu_row(3, ".", "PUNCT", 2, "punct")
    )

    assert read_sentences(conllu_text)[0].text == "Owls hunt."


def test_the_text_comment_gives_the_spacing(read_marked_texts):
    assert read_marked_texts(f"# text = Owls  hunt\u00a0mice\n{OWLS_CONLLU}", "predicate") == [
        "Owls  {hunt}\u00a0mice"
    ]


def test_a_text_comment_that_mismatches_the_forms_is_ignored(read_marked_texts):
    assert read_marked_texts(f"# text = Owls do not hunt mice\n{OWLS_CONLLU}", "predicate") == [
        "Owls {hunt} mice"
    ]


def test_a_multiword_token_is_highlighted_unsplit_for_either_word(read_marked_texts):
    conllu_text = (
        format_conllu_row(1, "parle", "VERB", 0, "root")
        + format_conllu_row("2-3", "du")
        + format_conllu_row(2, "de", "DET", 1, "obj")
        + format_conllu_row(3, "le", "DET", 1, "obl")
    )

    assert read_marked_texts(conllu_text, "argument") == ["parle [du]", "parle [du]"]


def test_words_that_concatenate_to_their_token_are_highlighted_separately(read_marked_texts):
    conllu_text = format_conllu_row("1-3", "Dámelo") + build_conllu(
        "da/VERB/0/root me/PRON/1/iobj lo/PRON/1/obj"
    )

    assert read_marked_texts(conllu_text, "pair") == ["{Dá}[me]lo", "{Dá}me[lo]"]


def test_a_multiword_token_of_verb_and_argument_is_expanded_for_that_pair(read_marked_texts):
    conllu_text = format_conllu_row("1-2", "Comprá-lo") + build_conllu(
        "Comprar/VERB/0/root o/PRON/1/obj Ana/PROPN/1/nsubj"
    )

    assert read_marked_texts(conllu_text, "pair") == ["{Comprar} [o] Ana", "{Comprá-lo} [Ana]"]


def test_an_empty_node_is_omitted_and_does_not_change_word_ids(write_file):
    first_row, second_row, third_row, _ = OWLS_CONLLU.splitlines(keepends=True)
    path = write_file(
        first_row + second_row + format_conllu_row("2.1", "eat", "VERB") + third_row, "a.conllu"
    )

    items = read_items([path], build_protocol("argument"))

    assert [(item.root, format_marked_text(item)) for item in items] == [
        (1, "[Owls] hunt mice"),
        (3, "Owls hunt [mice]"),
    ]


def test_a_form_with_a_space_is_one_word(write_file):
    conllu_text = format_conllu_row(1, "New York", "PROPN", 2, "nsubj") + format_conllu_row(
        2, "sleeps", "VERB", 0, "root"
    )

    [item] = read_items([write_file(conllu_text, "a.conllu")], build_protocol("argument"))

    assert (item.highlight, item.lemma, format_marked_text(item)) == (
        (1,),
        "New York",
        "[New York] sleeps",
    )


def test_a_duplicate_sentence_id_names_both_locations(write_file, catch_input_error):
    first_path = write_file(f"{OWLS_CONLLU}# sent_id = s\n{OWLS_CONLLU}", "first.conllu")
    second_path = write_file(f"\n# sent_id = s\n{OWLS_CONLLU}", "second.conllu")

    error = catch_input_error(read_corpus, [first_path, second_path])

    assert (error.file, error.line) == (str(second_path), 2)
    assert f"'s' is already used in {first_path}, line 5" in error.cause


ROOT_ROW = format_conllu_row(1, "Go", "VERB", 0, "root")


@pytest.mark.parametrize(
    ("content", "line_number", "expected_message"),
    [
        (OWLS_CONLLU.replace("\t", " "), 1, "10 columns with tabs between them, not 1"),
        (OWLS_CONLLU.rstrip() + "\n" + OWLS_CONLLU, 4, "blank line between two sentences"),
        (ROOT_ROW + format_conllu_row(3, "on", head=1), 2, "the id is 3 where word 2 belongs"),
        (ROOT_ROW + format_conllu_row("two", "on", head=1), 2, "'two', not a number"),
        (ROOT_ROW + format_conllu_row(2, "on"), 2, "the corpus must be parsed"),
        (ROOT_ROW + format_conllu_row(2, "on", head=9), 2, "the head is 9, but the last word is 2"),
        (ROOT_ROW + format_conllu_row(2, "on", head=-1), 2, "'-1', not a number"),
        (ROOT_ROW + format_conllu_row(2, "on", head="1.1"), 2, "must be a word's id"),
        (ROOT_ROW + format_conllu_row(2, "on", head="9" * 5000), 2, "not a number"),
        (
            ROOT_ROW + format_conllu_row(2, "a", head=3) + format_conllu_row(3, "b", head=2),
            3,
            "cycle",
        ),
        (ROOT_ROW + format_conllu_row(2, "", head=1), 2, "form is empty"),
        ("# global.columns = ID FORM UPOS HEAD\n", 1, "lacks the column DEPREL"),
        ("# global.columns = ID FORM FORM UPOS HEAD DEPREL\n", 1, "has FORM twice"),
        ("# global.columns = ID FORM UPOS HEAD DEPREL\n" + ROOT_ROW, 2, "has 5 columns"),
        (format_conllu_row("1-2", "du") + ROOT_ROW, 2, "after the last word"),
        (
            OWLS_CONLLU.encode() + OWLS_CONLLU.replace("mice", "Größe").encode("latin-1"),
            7,
            "not UTF-8",
        ),
        (OWLS_CONLLU.encode("utf-16"), 1, "not UTF-8"),
        (gzip.compress(OWLS_CONLLU.encode())[:-12], None, "corrupt or truncated"),
    ],
    ids=lambda parameter: str(parameter)[:20],
)
def test_an_error_names_its_line_number_and_cause(
    write_file, catch_input_error, content, line_number, expected_message
):
    path = write_file(content, "a.conllu")

    error = catch_input_error(read_corpus, [path])

    assert (error.file, error.line) == (str(path), line_number)
    assert expected_message in error.cause


def test_relations_outside_ud_are_rejected_by_name(write_file, catch_input_error):
    conllu_text = (
        OWLS_CONLLU
        + build_conllu("Owls/NOUN/2/nsubj hunt/VERB/0/ROOT in/ADP/2/prep fields/NOUN/3/pobj")
        + build_conllu("Bats/NOUN/2/nsubj are/AUX/0/ROOT mammals/NOUN/2/attr")
        + "A truncated line"
    )

    error = catch_input_error(read_corpus, [write_file(conllu_text, "a.conllu")])

    assert error.line == 5
    assert ": 'prep', 'pobj', 'attr'. Parse the text with a UD parser" in error.cause


@pytest.mark.parametrize("file_name", ["a.conllup", "a.tsv"])
@pytest.mark.parametrize(
    "column_names",
    [
        "ID LEMMA FORM XPOS UPOS FEATS HEAD DEPREL DEPS MISC",
        "FORM DEPREL PARSEME:MWE HEAD UPOS ID",
    ],
)
def test_conllu_plus_columns_are_read_by_name(write_file, file_name, column_names):
    word_rows = [
        {"ID": "1", "FORM": "Owls", "UPOS": "NOUN", "HEAD": "2", "DEPREL": "nsubj"},
        {"ID": "2", "FORM": "hunt", "UPOS": "VERB", "HEAD": "0", "DEPREL": "root"},
    ]
    sentence_text = "".join(
        "\t".join(word_row.get(column_name, "_") for column_name in column_names.split()) + "\n"
        for word_row in word_rows
    )
    path = write_file(
        f"# global.columns = {column_names}\n{sentence_text}\n{sentence_text}", file_name
    )

    items = read_items([path], build_protocol("pair"))

    assert list(map(format_marked_text, items)) == ["[Owls] {hunt}"] * 2


@pytest.mark.parametrize("text_comment", ["", "# text = Owls  hunt mice\n"])
@pytest.mark.parametrize("whitespace", [" ", "\u00a0"])
def test_a_whitespace_token_keeps_its_id_and_is_never_a_target(
    write_file, text_comment, whitespace
):
    conllu_text = (
        format_conllu_row(1, "Owls", "NOUN", 3, "nsubj")
        + format_conllu_row(2, whitespace, "NOUN", 3, "obj", misc="SpaceAfter=No")
        + format_conllu_row(3, "hunt", "VERB", 0, "root")
        + format_conllu_row(4, "mice", "NOUN", 3, "obj")
        + format_conllu_row(5, whitespace, "SPACE", 4, "_")
    )

    items = read_items([write_file(text_comment + conllu_text, "a.conllu")], build_protocol("pair"))

    assert [(item.id[-3:], format_marked_text(item)) for item in items] == [
        ("3:1", "[Owls]  {hunt} mice"),
        ("3:4", "Owls  {hunt} [mice]"),
    ]


def test_every_valid_edge_case_of_the_ud_tools_loads(data_directory):
    corpus_paths = sorted((data_directory / "conllu-valid").glob("*.conllu"))
    assert len(corpus_paths) >= 9
    for path in corpus_paths:
        id_cells = [line.split("\t")[0] for line in path.read_text("utf-8").split("\n")]
        assert sum(len(sentence.words) for sentence in read_corpus([path])) == sum(
            map(str.isdigit, id_cells)
        )
        for kind in BUILTIN_BY_KIND:
            assert all(item.marks for item in read_items([path], build_protocol(kind)))


def test_every_sentence_of_a_treebank_is_shown_as_its_text_comment(data_directory):
    path = data_directory / "ewt/en_ewt-ud-dev.conllu"
    corpus_lines = path.read_text("utf-8").split("\n")

    sentence_texts = [sentence.text for sentence in read_corpus([path])]

    assert sentence_texts == [
        line[9:].strip() for line in corpus_lines if line.startswith("# text = ")
    ]


@pytest.mark.parametrize("comment", ["# sent_id s=1", "#sent_id: s=1", "# sent_id  = s=1"])
def test_a_sent_id_may_lack_its_equals_sign_as_in_ud_v1(write_file, comment):
    [sentence] = read_corpus([write_file(f"{comment}\n{OWLS_CONLLU}", "a.conllu")])

    assert sentence.id == "s=1"
