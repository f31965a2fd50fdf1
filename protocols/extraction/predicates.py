"""The predicate-argument structure of a parsed sentence, and the spans of its parts."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, takewhile
from operator import attrgetter

from protocols.trees import Sentence, Word

# Classes of dependency relations, by their normalized names.
SUBJECT_RELATIONS = frozenset({"nsubj", "csubj"})
OBJECT_RELATIONS = frozenset({"obj", "iobj"})
OBLIQUE_RELATIONS = frozenset({"nmod", "obl"})
CORE_RELATIONS = SUBJECT_RELATIONS | OBJECT_RELATIONS
COMPLEMENT_RELATIONS = frozenset({"ccomp", "xcomp"})
CLAUSE_RELATIONS = COMPLEMENT_RELATIONS | {"csubj", "advcl", "acl"}
_ARGUMENT_RELATIONS = CORE_RELATIONS | OBLIQUE_RELATIONS | COMPLEMENT_RELATIONS
_FUNCTION_WORD_RELATIONS = frozenset({"aux", "cop", "mark", "neg"})
_CLAUSE_PART_RELATIONS = CORE_RELATIONS | _FUNCTION_WORD_RELATIONS | {"advcl", "ccomp", "parataxis"}
_LOOSE_RELATIONS = frozenset({"parataxis", "appos", "dep"})
_EDGE_RELATIONS = frozenset({"mark", "cc", "punct"})
_PARTICLE_RELATIONS = frozenset({"compound:prt", "compound:preverb"})
_OUTSIDE_COMPLEMENT_RELATIONS = _EDGE_RELATIONS | {"aux", "cop", "discourse", "expl", "vocative"}
_RELATIVE_PRONOUNS = frozenset({"that", "which", "who"})


@dataclass(slots=True)
class Predicate:
    """A predicate's head word, and the head words of its arguments."""

    root: Word
    own_arguments: list[Word]
    """The arguments that are descendants of `root`."""
    arguments: list[Word]
    """`own_arguments`, followed by any argument shared with a higher clause or with the noun that
    the predicate modifies.
    """

    def find_argument(self, relations: frozenset[str]) -> Word | None:
        """Return the first argument whose relation is in `relations`, or None."""
        return next((word for word in self.arguments if word.relation in relations), None)


type Predicates = dict[Word, Predicate]


def find_predicates(sentence: Sentence) -> Predicates:
    """Return the predicates of `sentence` that have an argument, by root and in word order."""
    candidate_by_root: Predicates = {}
    for word in sentence.traverse_top_down():
        if _is_predicate(word) or _is_conjunct(word, sentence.get_parent(word), candidate_by_root):
            own_arguments = _get_own_arguments(word)
            predicate = candidate_by_root[word] = Predicate(word, own_arguments, own_arguments)
            if shared_argument := _find_shared_argument(predicate, sentence, candidate_by_root):
                predicate.arguments = [*own_arguments, shared_argument]
    candidate_predicates = filter(None, map(candidate_by_root.get, sentence.words))
    predicates = {
        predicate.root: predicate for predicate in candidate_predicates if predicate.arguments
    }
    for root, predicate in predicates.items():
        if root.relation == "acl":
            predicate.arguments = [
                word for word in predicate.arguments if word.form.lower() not in _RELATIVE_PRONOUNS
            ]
    return predicates


def get_predicate_span(predicate: Predicate, predicates: Predicates) -> list[Word]:
    """Return the words of `predicate`, sorted by id. The span may be discontinuous.

    The span excludes the other `predicates`, and the arguments except for their adpositions.
    """
    root, arguments = predicate.root, set(predicate.own_arguments)

    def is_excluded(word: Word) -> bool:
        if word.head == root.id and word.relation in ("cc", "conj"):
            return True
        return word in arguments or word in predicates or word.relation in _LOOSE_RELATIONS

    span_words = _prune_subtree(root, is_excluded)
    for argument in predicate.own_arguments:
        for adposition in argument.get_dependents({"case"}):
            span_words += adposition.get_subtree()
    span_words = _trim_span(span_words, root)
    for word, next_word in pairwise(span_words.copy()):
        if word.relation == next_word.relation == "punct" and word is not root:
            span_words.remove(word)
    return span_words


def get_verb_words(root: Word) -> list[Word]:
    """Return `root` with its separable particles, as in `gave it up` and `fängt heute an`."""
    return [root, *(word for word in root.children if word.deprel.lower() in _PARTICLE_RELATIONS)]


def get_copular_words(root: Word, copula: Word, span: list[Word]) -> list[Word]:
    """Return the words of `span` from `copula` on, and the phrase of the complement `root`.

    The phrase adds words only if it precedes the copula, as in `dass er ein Lehrer ist`.
    """
    copular_words = [word for word in span if word.id >= copula.id]
    if root.id > copula.id:
        return copular_words
    modifier_words = {
        word
        for child in set(root.children).intersection(span)
        if child.relation not in _OUTSIDE_COMPLEMENT_RELATIONS or child.form == "-"
        for word in child.get_subtree()
    }
    word_by_id = {word.id: word for word in span if word in modifier_words}
    for word_ids in (range(root.id - 1, 0, -1), range(root.id + 1, copula.id)):
        copular_words += [word_by_id[i] for i in takewhile(word_by_id.__contains__, word_ids)]
    return [root, *copular_words]


def get_argument_span(argument: Word, predicate: Predicate) -> list[Word]:
    """Return the words of `argument`, in order, without its adposition and without `predicate`."""
    is_modified = predicate.root.head == argument.id
    excluded_relations = {"case", *_CLAUSE_PART_RELATIONS} if is_modified else {"case"}

    def is_excluded(word: Word) -> bool:
        is_excluded_child = word.head == argument.id and word.relation in excluded_relations
        return is_excluded_child or word is predicate.root or word.relation == "dep"

    return _trim_span(_prune_subtree(argument, is_excluded), argument)


def _is_predicate(word: Word) -> bool:
    if word.relation in CLAUSE_RELATIONS:
        return True
    if not word.children:
        return False
    child_relations = {child.relation for child in word.children}
    if child_relations & CORE_RELATIONS:
        return True
    return word.relation not in ("amod", "conj", "dep") and bool(
        child_relations & COMPLEMENT_RELATIONS
        or "advcl" in child_relations
        or (word.upos == "VERB" and child_relations & OBLIQUE_RELATIONS)
    )


def _is_conjunct(word: Word, head: Word | None, predicates: Predicates) -> bool:
    """Return whether `word` is a conjunct of `head`, and `head` is in `predicates`.

    If `head` is a verb, `word` must also be a verb.
    """
    if word.relation != "conj" or head is None or head not in predicates:
        return False
    return head.upos != "VERB" or word.upos == "VERB"


def _get_own_arguments(root: Word) -> list[Word]:
    arguments = []
    for child in root.children:
        if child.relation in _ARGUMENT_RELATIONS:
            arguments.append(child)
        elif child.relation == "advmod":
            arguments += child.get_dependents(OBLIQUE_RELATIONS)
    return arguments


def _find_shared_argument(
    predicate: Predicate, sentence: Sentence, predicates: Predicates
) -> Word | None:
    """Return the argument that `predicate` shares with an ancestor in `sentence`, or None.

    `predicates` must already contain the ancestor predicates.
    """
    relation, head = predicate.root.relation, sentence.get_parent(predicate.root)
    if relation == "acl":
        return head
    if relation == "xcomp":
        return _find_controller(predicate.root, sentence, predicates)
    parent_predicate = predicates.get(head) if head else None
    if relation == "csubj" or not parent_predicate or predicate.find_argument(SUBJECT_RELATIONS):
        return None
    subject = parent_predicate.find_argument(SUBJECT_RELATIONS)
    if not subject and relation == "conj" and not predicate.own_arguments:
        return parent_predicate.find_argument(OBJECT_RELATIONS)
    return subject


def _find_controller(complement: Word, sentence: Sentence, predicates: Predicates) -> Word | None:
    """Return the implicit subject of an open `complement`: `her` in `We asked her to leave`.

    Searches the `predicates` that are ancestors of `complement` in `sentence`, nearest first.
    """
    for word in sentence.get_ancestors(complement):
        if (predicate := predicates.get(word)) and (
            controller := predicate.find_argument(OBJECT_RELATIONS)
            or predicate.find_argument(SUBJECT_RELATIONS)
            or (sentence.get_parent(word) if word.relation == "acl" else None)
        ):
            return controller
    return None


def _prune_subtree(root: Word, is_excluded: Callable[[Word], bool]) -> list[Word]:
    """Return the subtree of `root` without each subtree whose root satisfies `is_excluded`."""
    subtree_words = [root]
    for word in subtree_words:
        if word.children:
            subtree_words += [child for child in word.children if not is_excluded(child)]
    return subtree_words


def _trim_span(words: list[Word], root: Word) -> list[Word]:
    """Return `words` sorted by id, without leading and trailing `_EDGE_RELATIONS`.

    `root` is never removed.
    """
    kept_ids = [word.id for word in words if word.relation not in _EDGE_RELATIONS or word is root]
    id_range = range(min(kept_ids), max(kept_ids) + 1)
    return sorted({word for word in words if word.id in id_range}, key=attrgetter("id"))
