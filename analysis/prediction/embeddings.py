"""Word vectors: static vectors from a text file, and contextual vectors from a Hugging Face
encoder.

Contextual vectors can be cached in an SQLite file for each encoder, keyed by sentence and layers,
so every protocol and every later run reuses them.
"""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import torch
lazy import transformers

from analysis.prediction import NO_PROGRESS, Progress
from analysis.sections import format_count
from protocols.errors import InputError
from protocols.files import MEGABYTE, FilePath, quote_value, read_lines
from protocols.trees import Sentence, Word

type Float32Array = NDArray[np.float32]
type EncodedSentence = tuple[Sentence, NDArray[np.float16]]
"""A sentence, and a matrix with a row for each of its words."""

MAX_VECTOR_FILE_BYTES = 20_000 * MEGABYTE
MAX_FREQUENT_WORDS = 200_000
"""The number of most frequent words that a model keeps from a vector file, which is sorted by
frequency. The words of the training corpus are kept too.
"""

_MAX_WINDOW_TOKENS = 512
"""The maximum token count of a window. A longer sentence is encoded in overlapping windows."""
_MAX_BATCH_TOKENS = {"cpu": 1_024, "mps": 4_096, "cuda": 16_384}
_SENTENCES_PER_COMMIT = 100
_LOCK_TIMEOUT_SECONDS = 120
_CACHE_SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, words BLOB)"


@dataclass(frozen=True)
class StaticVectors:
    """A vocabulary, and a matrix with the vector of each of its `words`."""

    words: list[str]
    matrix: Float32Array

    @cached_property
    def _row_by_word(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    def embed_sentence(self, sentence: Sentence) -> Float32Array:
        """Return a row for each word of `sentence`: the vector of its form, its lemma or zero."""
        vectors = np.zeros((len(sentence.words), self.matrix.shape[1]), np.float32)
        for word_index, word in enumerate(sentence.words):
            if known_keys := [
                lookup_key
                for lookup_key in _list_lookup_keys(word)
                if lookup_key in self._row_by_word
            ]:
                vectors[word_index] = self.matrix[self._row_by_word[known_keys[0]]]
        return vectors


def build_vocabulary(sentences: Iterable[Sentence]) -> set[str]:
    """Return every key under which a word of `sentences` may be looked up."""
    words = (word for sentence in sentences for word in sentence.words)
    return {lookup_key for word in words for lookup_key in _list_lookup_keys(word)}


def _list_lookup_keys(word: Word) -> tuple[str, ...]:
    return word.form, word.form.lower(), word.lemma, word.lemma.lower()


def read_static_vectors(path: FilePath, vocabulary: Container[str] = ()) -> StaticVectors:
    """Read the first MAX_FREQUENT_WORDS words at `path`, and any others in `vocabulary`.

    Each line is a word and its components, as in GloVe. A word2vec or fastText header is skipped.
    Raises InputError if the file has no vectors or a malformed line.
    """
    vectors: dict[str, Float32Array] = {}
    dimension = 0
    for line_number, line in read_lines(path, MAX_VECTOR_FILE_BYTES):
        # Only spaces and tabs are separators: GloVe has words that consist of other whitespace.
        line = line.replace("\t", " ").strip(" ")
        word = line.partition(" ")[0]
        if not line or (len(vectors) >= MAX_FREQUENT_WORDS and word not in vocabulary):
            continue
        fields = [field for field in line.split(" ") if field]
        if not dimension and len(fields) == 2 and all(map(str.isdecimal, fields)):
            dimension = int(fields[1])
            continue
        dimension = dimension or len(fields) - 1
        vector = _parse_vector(fields, dimension, (str(path), line_number))
        vectors.setdefault(" ".join(fields[:-dimension]), vector)
    if not vectors:
        raise InputError("the file contains no vectors", str(path))
    return StaticVectors(list(vectors), np.stack(list(vectors.values())))


def _parse_vector(fields: list[str], dimension: int, location: tuple[str, int]) -> Float32Array:
    """Return the last `dimension` elements of `fields` as a vector.

    Raises InputError, at `location` (file name, line number), unless they are finite numbers.
    """
    if not dimension:
        raise InputError("a line is a word and its numbers, with spaces between them", *location)
    # A word may contain spaces, as in GloVe, but one that ends in a number is taken for an error.
    word_end = fields[-dimension - 1] if len(fields) > dimension + 1 else ""
    if len(fields) <= dimension or word_end.lstrip("+-").replace(".", "", 1).isdecimal():
        message = f"{quote_value(fields[0])} has {format_count(len(fields) - 1, 'number')}"
        raise InputError(f"{message}, but the file's dimension is {dimension}", *location)
    with suppress(ValueError), np.errstate(over="ignore"):
        if np.isfinite(vector := np.array(fields[-dimension:], dtype=np.float32)).all():
            return vector
    message = f"the vector of {quote_value(fields[0])} must be numbers such as -0.25"
    raise InputError(message, *location)


def select_device() -> Any:
    """Return the fastest available `torch.device`."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


class _Window(NamedTuple):
    """The tokens of one sentence, or of part of it, with their character offsets."""

    sentence_index: int
    token_ids: list[int]
    offsets: list[tuple[int, int]]


class Encoder:
    """A frozen Hugging Face model, given by its `name` on the hub or by a directory.

    A word's vector is the mean of the layer-normalized hidden states of its tokens over `layers`.
    Raises InputError if the model cannot be loaded or lacks one of `layers`.
    """

    def __init__(self, name: str, layers: Sequence[int] = ()) -> None:
        self.name = str(Path(name).resolve()) if Path(name).is_dir() else name
        self._tokenizer, model, self.fingerprint = _load_pretrained_model(name)
        layer_count = model.config.num_hidden_layers
        # The default omits the lowest layers, which have little context, and the top one, which is
        # specific to the pretraining task.
        self.layers = tuple(sorted(set(layers)) or range(-(-layer_count // 3), max(layer_count, 2)))
        if not 0 <= self.layers[0] <= self.layers[-1] <= layer_count:
            raise InputError(f"the layers of {name} are numbered from 0 to {layer_count}")
        self._device = select_device()
        self._model = model.to(self._device, _select_dtype(self._device)).eval()
        # Some models reserve two of their positions for padding.
        max_length = getattr(model.config, "max_position_embeddings", _MAX_WINDOW_TOKENS + 2) - 2
        self._window_size = min(self._tokenizer.model_max_length, max_length, _MAX_WINDOW_TOKENS)

    def encode_sentences(
        self, sentences: Sequence[Sentence], progress: Progress = NO_PROGRESS
    ) -> Iterator[EncodedSentence]:
        """Yield each of `sentences` with its word vectors, in no particular order.

        Each batch is reported to `progress`.
        """
        windows = self._tokenize_sentences(sentences) if sentences else []
        pending_counts = Counter(window.sentence_index for window in windows)
        sums_by_index: dict[int, Any] = {}
        batches = list(_batch_windows(windows, _MAX_BATCH_TOKENS[self._device.type]))
        for batch in progress.track_steps(batches, f"Encoding {len(sentences):,} sentences"):
            for window, states in zip(batch, self._compute_states(batch), strict=True):
                index, token_ids, offsets = window
                # The added column of ones counts each word's tokens.
                states = np.pad(states[: len(token_ids)], ((0, 0), (0, 1)), constant_values=1)
                window_sums = _align_tokens(sentences[index], offsets) @ states
                sums_by_index[index] = sums_by_index.get(index, 0) + window_sums
                pending_counts[index] -= 1
                if not pending_counts[index]:
                    state_sums = sums_by_index.pop(index)
                    word_vectors = state_sums[:, :-1] / np.maximum(state_sums[:, -1:], 1)
                    yield sentences[index], word_vectors.astype(np.float16)

    def encode_with_cache(
        self, sentences: Sequence[Sentence], directory: Path, progress: Progress = NO_PROGRESS
    ) -> Iterator[EncodedSentence]:
        """Yield each of `sentences` with its word vectors, using the cache in `directory`.

        Committed batches persist if the run is interrupted. Raises InputError for a corrupt cache.

        The encoding of cache misses is reported to `progress`.
        """
        directory.mkdir(parents=True, exist_ok=True)
        cache_path = directory / f"{self.fingerprint}.sqlite3"
        cache_keys = [self._compute_cache_key(sentence) for sentence in sentences]
        try:
            with closing(sqlite3.connect(cache_path, timeout=_LOCK_TIMEOUT_SECONDS)) as cache:
                cache.execute(_CACHE_SCHEMA)
                cache_misses = [
                    sentence
                    for key, sentence in dict(zip(cache_keys, sentences, strict=True)).items()
                    if not cache.execute("SELECT 1 FROM vectors WHERE key = ?", (key,)).fetchall()
                ]
                cache_rows = (
                    (self._compute_cache_key(sentence), vectors.astype("<f2").tobytes())
                    for sentence, vectors in self.encode_sentences(cache_misses, progress)
                )
                # A batch is encoded before its transaction, so other runs wait only for the write.
                for batch in batched(cache_rows, _SENTENCES_PER_COMMIT, strict=False):
                    with cache:
                        cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", batch)
                for key, sentence in zip(cache_keys, sentences, strict=True):
                    [(blob,)] = cache.execute("SELECT words FROM vectors WHERE key = ?", (key,))
                    yield sentence, np.frombuffer(blob, "<f2").reshape(len(sentence.words), -1)
        except sqlite3.DatabaseError as error:
            message = f"the vector cache cannot be used ({error}); it is safe to delete"
            raise InputError(message, str(cache_path)) from error

    def _compute_cache_key(self, sentence: Sentence) -> bytes:
        offsets = [(word.start, word.end) for word in sentence.words]
        return hashlib.sha256(ascii((self.layers, sentence.text, offsets)).encode()).digest()

    def _tokenize_sentences(self, sentences: Sequence[Sentence]) -> list[_Window]:
        encoding = self._tokenizer(
            [sentence.text for sentence in sentences],
            truncation=True,
            max_length=self._window_size,
            stride=self._window_size // 4,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            split_special_tokens=True,  # A literal `<s>` in a sentence is ordinary text.
        )
        field_names = ("overflow_to_sample_mapping", "input_ids", "offset_mapping")
        return list(map(_Window, *(encoding[column] for column in field_names), strict=True))

    def _compute_states(self, batch: Sequence[_Window]) -> Float32Array:
        """Return the mean normalized hidden states of `batch`, as windows by tokens by units."""
        shape = (len(batch), max(1, *(len(window.token_ids) for window in batch)))
        input_ids = torch.full(shape, self._tokenizer.pad_token_id or 0)
        attention_mask = torch.zeros(shape, dtype=torch.long)
        for row_index, (_, token_ids, _) in enumerate(batch):
            input_ids[row_index, : len(token_ids)] = torch.tensor(token_ids)
            attention_mask[row_index, : len(token_ids)] = 1
        with torch.inference_mode():
            states = self._model(
                input_ids=input_ids.to(self._device),
                attention_mask=attention_mask.to(self._device),
                output_hidden_states=True,
            ).hidden_states
            layer_sum = torch.zeros_like(states[0], dtype=torch.float32)
            for layer in self.layers:
                layer_sum += torch.nn.functional.layer_norm(states[layer], layer_sum.shape[-1:])
            return np.asarray((layer_sum / len(self.layers)).cpu().numpy())


def _load_pretrained_model(model_id: str) -> tuple[Any, Any, str]:
    """Return the tokenizer and the encoder of `model_id`, and a hash of the model's weights."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, loading_info = transformers.AutoModel.from_pretrained(
            model_id, trust_remote_code=False, output_loading_info=True
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(model_id, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"the encoder {model_id} cannot be loaded: {reason}") from error
    if not tokenizer.is_fast:
        raise InputError(f"the tokenizer of {model_id} gives no offsets; it needs a tokenizer.json")
    digest = hashlib.sha256()
    for parameter_name, weights in sorted(model.named_parameters(), key=lambda pair: pair[1].shape):
        # Parameters that the checkpoint lacks, such as an unused pooler, are initialized randomly.
        if parameter_name not in loading_info["missing_keys"]:
            digest.update(weights.detach().flatten()[-256:].float().numpy().tobytes())
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    return tokenizer, encoder, digest.hexdigest()[:32]


def _select_dtype(device: Any) -> Any:
    """Return bfloat16 if `device` supports it natively, and float32 otherwise.

    Native bfloat16 is at least twice as fast as float32, and its emulation is far slower.
    """
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if is_native else torch.float32


def _batch_windows(windows: Sequence[_Window], max_tokens: int) -> Iterator[list[_Window]]:
    """Yield `windows` by ascending length, in batches of at most `max_tokens` padded tokens."""
    batch: list[_Window] = []
    for window in sorted(windows, key=lambda window: len(window.token_ids)):
        if batch and (len(batch) + 1) * len(window.token_ids) > max_tokens:
            yield batch
            batch = []
        batch.append(window)
    if batch:
        yield batch


def _align_tokens(sentence: Sentence, offsets: list[tuple[int, int]]) -> Float32Array:
    """Return a matrix of the words of `sentence` by token `offsets`, with 1 where they overlap."""
    token_starts, token_ends = np.array(offsets).reshape(-1, 2).T
    spans = np.array([(word.start, word.end) for word in sentence.words])
    return np.asarray((token_starts < spans[:, 1:]) & (token_ends > spans[:, :1]), np.float32)
