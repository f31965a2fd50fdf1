"""Extraction utilities shared by the item types: clause filters and target ranges."""

from collections.abc import Container, Iterable, Mapping
from itertools import groupby, pairwise, product
from operator import attrgetter
from typing import NamedTuple

from protocols.extraction.predicates import CLAUSE_RELATIONS, OBLIQUE_RELATIONS
from protocols.items import TargetRange
from protocols.trees import Sentence, Word

NOMINAL_TAGS = frozenset({"DET", "NUM", "NOUN", "PROPN", "PRON"})

_ENGLISH_GENERIC_PRONOUNS = frozenset(
    {"you", "they", "them", "yourself", "themselves", "themself", "theirself", "theirselves"}
    | set(map("".join, product(("some", "any", "every", "no"), ("one", "body", "thing"))))
)
# Latin, full-width, Arabic, Greek and Ethiopic.
_QUESTION_MARKS = frozenset("?？؟\u037e፧")
_NESTED_RELATIONS = CLAUSE_RELATIONS.union(
    OBLIQUE_RELATIONS, {"conj", "parataxis", "compound", "case", "mwe", "fixed"}
)
_MODIFIER_RELATIONS = frozenset({"neg", "advmod", "mark", "advcl", "appos", "aux"})
_PASSIVE_AUXILIARIES = ("auxpass", "aux:pass")
_IRREALIS_MOODS = ("Imp", "Cnd", "Pot", "Nec", "Opt", "Des", "Jus", "Irr", "Int")


class ExtractionSettings(NamedTuple):
    """The protocol's settings that affect extraction.

    Two published rules depend on English words. Other languages use the FEATS column instead.
    """

    veridical: bool
    is_english: bool

    def can_be_generic(self, pronoun: Word) -> bool:
        """Return whether `pronoun` can refer generically. `I` and `she` are always particular.

        Outside English, a pronoun is accepted if it lacks the features that would exclude it.
        """
        if self.is_english:
            return pronoun.form.lower() in _ENGLISH_GENERIC_PRONOUNS
        has_feature = pronoun.has_feature
        if has_feature("PronType", "Ind", "Tot", "Neg"):
            return True
        if has_feature("Poss", "Yes") or pronoun.get_feature_values("Person") == {"1"}:
            return False
        if not pronoun.get_feature_values("PronType"):
            return True  # Person and Number do not distinguish `someone` from `she`.
        is_third_person = has_feature("Person", "3") and not has_feature("Person", "2")
        is_particular = is_third_person and not has_feature("Number", "Plur")
        return has_feature("PronType", "Prs") and not is_particular

    def filter_clauses(self, sentence: Sentence, clause_roots: Iterable[Word]) -> Iterable[Word]:
        """Return `clause_roots` or, if `veridical`, only the roots whose clause `sentence`
        asserts.
        """
        if not self.veridical:
            return clause_roots
        if any(word.form in _QUESTION_MARKS for word in sentence.words):
            return []
        main_words = [word for word in sentence.words if not word.head]
        for head in main_words:
            main_words += [word for word in head.children if word.relation not in _NESTED_RELATIONS]
        asserted_roots = set(filter(self._is_plain_clause, main_words))
        return [root for root in clause_roots if root in asserted_roots]

    def _is_plain_clause(self, root: Word) -> bool:
        """Return whether `root` has a subject, and no negation, modality or other modifier."""
        if not root.get_dependents({"nsubj"}) or any(
            word.deprel.lower() not in _PASSIVE_AUXILIARIES
            for word in root.get_dependents(_MODIFIER_RELATIONS)
        ):
            return False
        if self.is_english:
            return not root.has_feature("Mood", "Imp")
        # Other languages inflect the verb where English has `not`, `would`, `can` or `will`.
        return not (
            root.has_feature("Polarity", "Neg")
            or root.has_feature("Negative", "Neg")  # The feature's name in UD v1.
            or root.has_feature("Mood", *_IRREALIS_MOODS)
            or root.has_feature("Tense", "Fut")
        )


def build_target_ranges(
    sentence: Sentence, target_names: Mapping[Word, str]
) -> tuple[str, tuple[TargetRange, ...]]:
    """Return the display text of `sentence` and the ranges of the words in `target_names`.

    Adjacent words of one target share a range. A multiword token that fuses words of two targets is
    replaced by its words.
    """
    visible_words = (word for word in target_names if not word.form.isspace())
    target_words = sorted(visible_words, key=attrgetter("id"))
    fused_starts = {
        left_word.start
        for left_word, right_word in pairwise(target_words)
        if left_word.start == right_word.start
        and target_names[left_word] != target_names[right_word]
    }
    text, offsets_by_word = sentence.text, {word: (word.start, word.end) for word in target_words}
    if fused_starts:
        text, offsets_by_word = _expand_tokens(sentence, fused_starts)
    target_ranges: list[TargetRange] = []
    for word in target_words:
        (start, end), target_name = offsets_by_word[word], target_names[word]
        _, previous_end, previous_name = target_ranges[-1] if target_ranges else (0, 0, "")
        if previous_name == target_name and not text[previous_end:start].strip():
            start = target_ranges.pop()[0]
        target_ranges.append((start, end, target_name))
    return text, tuple(target_ranges)


def _expand_tokens(
    sentence: Sentence, token_starts: Container[int]
) -> tuple[str, dict[Word, tuple[int, int]]]:
    """Return the text of `sentence` and the offsets of each word, with some tokens expanded.

    Each multiword token at one of `token_starts` is replaced by its space-separated words.
    """
    text, offsets_by_word, source_offset = "", {}, 0
    visible_words = (word for word in sentence.words if not word.form.isspace())
    for (start, end), token_words in groupby(visible_words, attrgetter("start", "end")):
        text, source_offset = text + sentence.text[source_offset:start], end
        if start in token_starts:
            for word in token_words:
                offsets_by_word[word] = (len(text), len(text) + len(word.form))
                text += f"{word.form} "
            text = text.removesuffix(" ")
        else:
            offsets_by_word |= dict.fromkeys(token_words, (len(text), len(text) + end - start))
            text += sentence.text[start:end]
    return text, offsets_by_word
