"""Short free text as features: the main axes of the tf-idf of its words' character n-grams."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.preprocessing import normalize

from bayesdml.features.table.cells import FEWEST_SHARING, for_each, is_placeholder, spread_sample
from bayesdml.features.table.codes import Code
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import with_fixed_signs

# Scripts without spaces are read a character at a time. The marks of Indic scripts are part of their words.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0980-\u0dff])+")
# A remark says what it is about well within this.
_LONGEST_TEXT = 2000
# These keep a fit to seconds, and a column's part of a model file to about 1 MB.
_JUDGED_TEXTS, _BUCKETS, _FOLDED = 20_000, 2**15, 512
_KEPT_VARIANCE, _AXES_PER_CLASS = 0.99, 4
_MOST_NUMBERS, _FEWEST_AXES = 2**25, 24  # a long table gets fewer axes, so that its features fit in 130 MB


def words_of(text: str) -> list[str]:
    if is_placeholder(text):
        return []
    return _WORD.findall(unicodedata.normalize("NFKC", text[:_LONGEST_TEXT]).casefold())


def _ngrams(texts: np.ndarray) -> sparse.csr_array:
    """Count (n, buckets) each text's hashed runs of up to three characters. Each word is cut up only once."""
    counter = CountVectorizer(analyzer=words_of)
    words = counter.fit_transform([*texts, "x"])[:-1]  # it refuses texts without any word
    hasher = HashingVectorizer(
        analyzer="char_wb", ngram_range=(1, 3), n_features=_BUCKETS, alternate_sign=False, norm=None
    )
    # scikit-learn gives sparse matrices or arrays, as it is configured.
    return sparse.csr_array(words @ hasher.transform(counter.get_feature_names_out()))


def _folded(rows: sparse.csr_array) -> sparse.csr_array:
    """Add up the buckets with alternating signs, which keeps distances on average."""
    turn, place = np.divmod(np.arange(_BUCKETS), _FOLDED)
    return rows @ sparse.csr_array(((-1.0) ** turn, (np.arange(_BUCKETS), place)))


@dataclass(frozen=True, eq=False)
class TextCode(Code):
    """A text's counts of n-grams, times `weights` and scaled to unit length, are folded and put on `axes`.

    Hashing needs no vocabulary, so new and mistyped words stay comparable. A model file of format 2 has one,
    `words`, which are counted in place of n-grams.
    """

    words: tuple[str, ...]
    weights: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, n_classes: int | None = None) -> Self | None:
        """Return None unless two texts have a word.

        Give `n_classes` if it stands beside other columns, which hundreds of idle axes would drown.
        """
        # Sorted, so that the order of the rows does not matter.
        counts = _ngrams(np.sort(spread_sample(values[values != ""], _JUDGED_TEXTS)))
        if np.count_nonzero(counts.sum(axis=1)) < 2:
            return None
        # A rare run weighs as much as an absent one, or the weights would spell out a row's own words.
        n_texts = np.maximum((counts != 0).sum(axis=0), FEWEST_SHARING - 1)
        idf = 1 + np.log((1 + max(counts.shape[0], FEWEST_SHARING)) / (1 + n_texts))
        folded = _folded(normalize(counts @ sparse.diags_array(idf)))
        variances, axes = np.linalg.eigh((folded.T @ folded).toarray())
        needed = 1 + np.searchsorted(np.cumsum(variances[::-1]), _KEPT_VARIANCE * variances.sum())
        most = min(_MOST_NUMBERS // len(values), _AXES_PER_CLASS * (n_classes or _FOLDED))
        axes = axes[:, ::-1][:, : min(needed, max(most, _FEWEST_AXES))]
        return cls((), idf.astype(np.float32), with_fixed_signs(axes.T, None).T.astype(np.float32))

    @property
    def parts(self) -> list[str]:
        return [f"[{at}]" for at in range(self.axes.shape[1])]

    @property
    def is_consistent(self) -> bool:
        sizes = (len(self.words), len(self.words)) if self.words else (_BUCKETS, _FOLDED)
        return (len(self.weights), len(self.axes)) == sizes

    def encode(self, values: np.ndarray) -> np.ndarray:
        codes, found = pd.factorize(values)
        features = np.empty((len(found), self.axes.shape[1]), dtype=np.float32)
        for block in blocks(len(found), _FEWEST_AXES):
            features[block] = self._weighted(found[block]) @ self.axes
        return features[codes]

    def _weighted(self, texts: np.ndarray) -> sparse.csr_array:
        if self.words:
            counts = CountVectorizer(analyzer=words_of, vocabulary=self.words).transform(texts)
            return normalize(counts @ sparse.diags_array(self.weights))
        return _folded(normalize(_ngrams(texts) @ sparse.diags_array(self.weights)))

    def blanks(self, values: np.ndarray) -> np.ndarray:
        return for_each(lambda text: is_placeholder(text) or not _WORD.search(text), values)
