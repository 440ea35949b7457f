"""Short free text as features: the main axes of its words' tf-idf."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from bayesdml.features.table.cells import is_placeholder, spread_sample
from bayesdml.numerics.blocks import blocks

# Scripts without spaces are read a character at a time. The marks of Indic scripts are part of their words.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0980-\u0dff])+")
# A remark says what it is about well within this.
_LONGEST_TEXT = 2000
# These keep a fit to seconds, and a column's part of a model file under 1 MB.
_JUDGED_TEXTS, _MOST_WORDS = 20_000, 5000
# A quarter of the 100 working dimensions.
_MOST_AXES = 24
_NEGLIGIBLE_AXIS = 1e-6


def words_of(text: str) -> list[str]:
    if is_placeholder(text):
        return []
    return _WORD.findall(unicodedata.normalize("NFKC", text[:_LONGEST_TEXT]).casefold())


@dataclass(frozen=True, eq=False)
class TextCode:
    """A text's counts of `words`, times `weights` and scaled to unit length, are projected on `axes`."""

    words: tuple[str, ...]
    weights: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> Self | None:
        """Return None if no word stands in two rows."""
        # Sorted, so that the order of the rows does not matter.
        texts = np.sort(spread_sample(values[values != ""], _JUDGED_TEXTS))
        tfidf = TfidfVectorizer(analyzer=words_of, min_df=2, max_features=_MOST_WORDS)
        try:
            weighted = tfidf.fit_transform(texts)
        except ValueError:
            return None
        _, sizes, axes = randomized_svd(weighted, min(_MOST_AXES, *weighted.shape), random_state=0)
        axes = axes[sizes > _NEGLIGIBLE_AXIS * sizes[0]].T
        return cls(tuple(tfidf.get_feature_names_out()), tfidf.idf_, axes.astype(np.float32))

    @property
    def parts(self) -> list[str]:
        return [f"[{at}]" for at in range(self.axes.shape[1])]

    def encode(self, values: np.ndarray) -> np.ndarray:
        codes, found = pd.factorize(values)
        counter = CountVectorizer(analyzer=words_of, vocabulary=self.words)
        features = np.empty((len(found), self.axes.shape[1]), dtype=np.float32)
        for block in blocks(*features.shape):
            weighted = counter.transform(found[block]) @ sparse.diags_array(self.weights)
            features[block] = normalize(weighted) @ self.axes
        return features[codes]

    def surprises(self, values: np.ndarray) -> np.ndarray:
        return np.zeros(len(values), dtype=bool)
