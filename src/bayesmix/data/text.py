"""Text to counts, with scikit-learn's tokeniser."""

import dataclasses
import re
import unicodedata
from typing import Any

import numpy as np
from scipy import sparse

from bayesmix.support.checks import InputError
from bayesmix.support.declared import Declared

# scikit-learn's pattern, two or more word characters, widened to the combining marks of Latin,
# Hebrew, Arabic, Indic and South-East Asian scripts, at which `\w` would cut words apart.
_MARKS = "".join(chr(code) for code in range(0x300, 0x1800) if unicodedata.category(chr(code))[0] == "M")
WORDS = rf"\w[\w{_MARKS}]+"
BETWEEN_SPACES = r"\S+"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tokeniser(Declared):
    """The arguments of `CountVectorizer` that decide what a word is, and which words are kept."""

    token_pattern: str | None = None
    lowercase: bool = True
    stop_words: Any = None
    min_df: float = 1
    max_df: float = 1.0
    max_features: int | None = None

    def __post_init__(self) -> None:
        if self.stop_words is not None and not isinstance(self.stop_words, str):
            self._set(stop_words=sorted(self.stop_words))

    def without_cutoffs(self) -> "Tokeniser":
        return self.replace(min_df=1, max_df=1.0, max_features=None)

    def made_explicit(self) -> "Tokeniser":
        """With its pattern stated, so that no reader chooses another."""
        return self.replace(token_pattern=self.token_pattern or WORDS)

    def count(self, documents: list[str]) -> tuple[Any, Any]:
        """Counts (documents x words) and the words, of which there may be none."""
        from sklearn.feature_extraction.text import CountVectorizer

        settings = dataclasses.asdict(self.made_explicit())
        vectoriser = CountVectorizer(**settings)
        try:
            counts = vectoriser.fit_transform(unicodedata.normalize("NFC", text) for text in documents)
        except (ValueError, re.error) as error:
            if str(error).startswith("empty vocabulary"):
                return sparse.csr_array((len(documents), 0)), np.zeros(0, str)
            raise InputError(f"cannot count words: {error}") from error
        return counts, vectoriser.get_feature_names_out()
