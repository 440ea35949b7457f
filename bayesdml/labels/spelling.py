"""Classes that have nearly another's name, and whose rows lie among that one's: spellings, and slips."""

import re
import unicodedata
from dataclasses import replace

import numpy as np

from bayesdml._findings import Finding, listed
from bayesdml.evidence.labels import Labelling
from bayesdml.evidence.reading import spelling
from bayesdml.features.table.cells import spread_sample
from bayesdml.numerics import neighbours

_TINY = 0.1  # of the other class's rows
_SHORTEST_WORD = 4  # "type A" and "type B", or "cat" and "car", are different things
_LONG_WORD, _PREFIX = 10, 5  # letters
_WORD, _NUMERAL = re.compile(r"\d+|[^\W\d_]+"), re.compile(r"[ivx]+[abc]?")
# What tells "A+" from "A-", ">50K" from "<=50K", "-1" from "1" and "1.5" from "1-5".
_MEANINGFUL = re.compile(r"\d+(?:\.\d+)?|[+<>=#%]|^-(?=\d)|(?<=\w)-$")
_NEIGHBOURS = 20
_FURTHEST = 3.0  # times the spacing of the rows around it: a row further off is not among them
_JUDGED_ROWS, _CLEAR_Z, _SLIGHT_KAPPA, _STRONG_KAPPA = 2000, 4.0, 0.25, 0.6


def with_one_spelling(
    labelling: Labelling, rows: np.ndarray, distinct: np.ndarray, finds_slips: bool
) -> tuple[Labelling, tuple[Finding, ...]]:
    """Join classes that differ only in case or spacing, unless the `distinct` rows tell them apart.

    A common spelling is a habit, and its rows are no suspects. A rare one is left to whoever `finds_slips`.
    """
    names, labels = labelling.classes.tolist(), labelling.labels[distinct]
    if not all(isinstance(name, str) for name in names):
        return labelling, ()
    sizes = np.bincount(labels[labels >= 0], minlength=len(names))
    meant, usual = np.arange(len(names)), dict[str, list[int]]()
    for at in np.argsort(-sizes, kind="stable"):
        for other in usual.setdefault(spelling(names[at]), []):
            if not _are_told_apart(rows, distinct[labels == at], distinct[labels == other]):
                is_slip = finds_slips and sizes[at] <= _TINY * sizes[other]
                meant[at] = at if is_slip else other
                break
        else:
            usual[spelling(names[at])].append(at)
    kept, codes = np.unique(meant, return_inverse=True)
    if not 1 < len(kept) < len(names):
        return labelling, ()
    answers = replace(labelling.answers, labels=codes[labelling.answers.labels], n_classes=len(kept))
    checked = np.append(codes, -1)[labelling.checked]
    joined = [f"{names[at]!r} as {names[meant[at]]!r}" for at in np.setdiff1d(np.arange(len(names)), kept)]
    message = f"The features do not tell spellings apart, so the fit reads the {listed('label', joined)}."
    return Labelling(labelling.classes[kept], answers, checked, labelling.annotators), (
        Finding("note", message),
    )


def _are_told_apart(rows: np.ndarray, rare: np.ndarray, common: np.ndarray) -> bool:
    """Whether the rarer spelling's rows keep to themselves, or away from the others, beyond chance."""
    if not len(rare) or len(common) < 2:
        return bool(len(rare))
    both = spread_sample(np.sort(np.r_[rare, common]), _JUDGED_ROWS)
    is_rare, everyone = np.isin(both, rare), np.arange(len(both))
    if not is_rare.any():
        return False
    nearest = neighbours.nearest(rows[both], 1)
    gaps = neighbours.squared_lengths(rows[both], everyone, nearest)[:, 0]
    chance = (is_rare.sum() - 1) / (len(both) - 1)
    excess = is_rare[nearest[is_rare, 0]].mean() - chance
    is_clear = excess > _CLEAR_Z * np.sqrt(chance * (1 - chance) / is_rare.sum())
    is_far = np.median(gaps[is_rare]) > _FURTHEST**2 * gaps[~is_rare].max()
    return bool(is_far or excess > (1 - chance) * (_SLIGHT_KAPPA if is_clear else _STRONG_KAPPA))


def intended_classes(names: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return, for each class, the one that was meant: itself, unless misspelt. A label of -1 is none."""
    meant, sizes = np.arange(len(names)), np.bincount(labels[labels >= 0], minlength=len(names))
    if not all(isinstance(name, str) for name in names.tolist()):
        return meant
    by_size = np.argsort(-sizes, kind="stable")
    for tiny in by_size[(sizes[by_size] <= _TINY * sizes.max())]:
        larger = by_size[: np.count_nonzero(_TINY * sizes >= max(sizes[tiny], 1))]
        other = next((at for at in larger if meant[at] == at and _are_alike(names[tiny], names[at])), None)
        if other is not None and (not sizes[tiny] or _lies_among(rows, labels, tiny, other)):
            meant[tiny] = other
    return meant


def _plain(name: str) -> str:
    decomposed = unicodedata.normalize("NFKD", name).casefold()
    return "".join(each for each in decomposed if not unicodedata.combining(each)).strip()


def _are_alike(slip: str, name: str) -> bool:
    """Numbers and signs must be equal, and the letters equal but for slips in one word."""
    slip, name = _plain(slip), _plain(name)
    a, b = _WORD.findall(slip), _WORD.findall(name)
    if not a or _MEANINGFUL.findall(slip) != _MEANINGFUL.findall(name):
        return False
    if "".join(a) == "".join(b):
        return True
    if len(a) != len(b):  # a space was lost or added as well, which leaves the words unclear
        return len("".join(b)) >= _LONG_WORD and _are_within("".join(a), "".join(b), 1)
    differing = [(x, y) for x, y in zip(a, b, strict=True) if x != y]
    return len(differing) == 1 and _is_misspelling(*differing[0])


def _is_misspelling(slip: str, word: str) -> bool:
    shorter, longer = sorted((slip, word), key=len)
    is_negated = longer == "a" + shorter and not shorter.startswith("a")  # as in "atypical"
    if len(word) < _SHORTEST_WORD or _NUMERAL.fullmatch(word) or is_negated:
        return False
    # A long word may have two, but not near its start, where a prefix such as hypo changes the meaning.
    return _are_within(slip, word, 2 if len(word) >= _LONG_WORD and slip[:_PREFIX] == word[:_PREFIX] else 1)


def _are_within(a: str, b: str, n_slips: int) -> bool:
    """A slip adds, drops or replaces a letter, or swaps it with the next."""
    if a == b or not n_slips:
        return a == b
    at = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a, b = a[at:], b[at:]
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    if a[:2] == b[1::-1]:
        rests.append((a[2:], b[2:]))
    return any(_are_within(*rest, n_slips - 1) for rest in rests)


def _lies_among(rows: np.ndarray, labels: np.ndarray, tiny: int, other: int) -> bool:
    members, k = np.flatnonzero(labels == tiny), min(_NEIGHBOURS, len(rows) - 1)
    near = neighbours.nearest(rows, k, members)
    around = np.where(labels[near] == other, near, -1).max(axis=1)
    # A real class keeps to itself: its rows are each other's nearest.
    if np.mean(around >= 0) < 0.5 or np.mean(labels[near[:, 0]] == tiny) > 0.5:
        return False
    members, near, around = (each[around >= 0] for each in (members, near, around))
    own = neighbours.squared_lengths(rows, members, near[:, -1:])
    theirs = neighbours.squared_lengths(rows, around, neighbours.nearest(rows, k, around)[:, -1:])
    return bool(np.mean(own <= _FURTHEST**2 * theirs) >= 0.5)
