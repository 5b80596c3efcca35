"""Tell the positive one of two classes from their names, or admit that the names do not say."""

import re
from collections import Counter
from collections.abc import Sequence

from wsimil.cohort.matching import folded

# A name's rank. Two names settle the question if their ranks are at least `_CLEAR` apart: so
# 'normal' is negative beside any unknown name, but 'low' only beside the likes of 'high'.
_ABSENT, _MILDER, _UNKNOWN, _PRESENT = -2, -1, 0, 1
_CLEAR = 2

_WORDS = {
    _ABSENT: (
        r"neg|negati\w+|false|falsch|nein|absent|absence|none|normal\w*|benign\w*|healthy|controls?"
        r"|ctrl|wt|wild|wildtype|nodriver|mss|pmmr|mmrp|hrp|proficient|intact|retained|nilm"
    ),
    _MILDER: (
        r"0|low|lo|lg|lgg|lgd|lsil|early|mild|well|stable|alive|living|primary|situ|dcis"
        r"|adenoma|nevus|naevus|reactive|indolent|others?|rest|background|ned|nmibc"
    ),
    _PRESENT: (
        r"pos|positi\w+|yes|true|wahr|ja|oui|present|presence|detected|abnormal|cases?|disease\w*"
        r"|tumou?r\w*|malign\w*|cancer\w*|\w*carcinoma\w*|melanoma|neoplas\w+|dysplas\w+|lesion\w*"
        r"|mets?|\w*metasta\w+|invasi\w+|mut|muta\w+|altered|amp|amplifi\w+|\w*deleted|\w*deletion"
        r"|methylated|msi|msih|dmmr|mmrd|hrd|deficient|instab\w+|loss|lost|high|hi|hg|hgg|hgd|hsil"
        r"|advanced|severe|poor|poorly|aggressive|dead|deceased|died|death|event|recurr\w+"
        r"|relaps\w+|progress\w+|respon[ds]\w+|pcr|mibc|gbm"
    ),
}
_NEGATIONS = {"no", "non", "not", "un", "without", "free"}
_INITIALS = ("n y", "n p", "n t", "f t", "b m", "l h", "nr r")
"""Pairs of whole names, the negative one first."""
_SCALES = r"grade|g|gg|isup|gleason|gs|stage|score|risk|cin|her|pos|[ycp]*[tnm]"
_ROMAN = {"i": "1", "ii": "2", "iii": "3", "iv": "4", "v": "5"}
_REWRITES = (
    (r"triple[\W_]*negative", "tnbc"),
    (r"non[\W_]*small[\W_]*cell", "nsclc"),
    (r"\bnon-", "non "),
    (r"\+/-", " equivocal "),
    (r"^-(?=\d+$)", " neg "),
    (r"\+ve\b|\++(?!\d)", " pos "),
    (r"-ve\b|(?<! )-(?![a-z\d])|-$", " neg "),
    (r"[<≤]", " low "),
    (r"[>≥]", " high "),
    (r"_", " "),
    (r"\b(msi|tmb)\W*h\b", r"\1 high"),
    (r"\b(msi|tmb)\W*l\b", r"\1 low"),
    (r"(?<=[a-z]{2})(positive|negative|pos|neg|wt|wildtype|mutant|mut|free|high|low)\b", r" \1"),
    (rf"\b(non|not|no|un)(?=(?:{'|'.join(_WORDS.values())})\b)", r"\1 "),
)


def order_pair(names: Sequence[str]) -> tuple[list[str], bool]:
    """Return two classes with the positive one second, and whether their names settle that.

    If they do not, the order is the likelier one, or else alphabetical.
    """
    ordered = sorted(names, key=folded)
    first, second = map(_words, ordered)
    lead = (
        _by_initials(first, second)
        or _by_negation(first, second)
        or -_by_negation(second, first)
        or _by_meaning(first, second)
    )
    if abs(lead) < _CLEAR:
        lead = _by_number(first, second) or lead
    return ordered[::-1] if lead < 0 else ordered, abs(lead) >= _CLEAR


def _words(name: str) -> list[str]:
    text = folded(name)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return re.findall(r"\d+(?:\.\d+)?|[^\W\d]+", text)


# Each rule below says by how much the second name is more positive than the first.


def _by_initials(first: list[str], second: list[str]) -> int:
    if " ".join(first + second) in _INITIALS:
        return _CLEAR
    return -_CLEAR if " ".join(second + first) in _INITIALS else 0


def _by_negation(first: list[str], second: list[str]) -> int:
    """Rank 'non-X' below X, whatever X is, unless X itself is negative, as in 'not normal'."""
    without_negation = [word for word in first if word not in _NEGATIONS]
    prefixed = any("".join(first) == word + "".join(second) for word in _NEGATIONS)
    if not second or first == second or not (prefixed or without_negation == second):
        return 0
    return -_CLEAR if _rank(second) < _UNKNOWN else _CLEAR


def _by_meaning(first: list[str], second: list[str]) -> int:
    """Compare the words that the names do not share, as in 'low grade tumor'."""
    shared = Counter(first) & Counter(second)
    return _rank(_without(second, shared)) - _rank(_without(first, shared))


def _without(words: list[str], shared: Counter[str]) -> list[str]:
    left = Counter(words) - shared
    return [word for word in words if left[word]]


def _rank(words: list[str]) -> int:
    for index, word in enumerate(words):
        if word in _NEGATIONS:
            negated = words[:index] if word == "free" else words[index + 1 :] or words[:index]
            rank = _plain_rank(negated)
            if not negated or rank == _PRESENT:
                return _ABSENT
            return _MILDER if rank == _UNKNOWN else _PRESENT
    return _plain_rank(words)


def _plain_rank(words: list[str]) -> int:
    if {"pos", "positive"} & set(words) and {"neg", "negative"} & set(words):
        return _UNKNOWN
    if len(words) > 1:  # in '0 tumor', the number is only a code
        words = [word for word in words if word != "0"]
    ranks = [rank for rank, known in _WORDS.items() if any(re.fullmatch(known, w) for w in words)]
    return min(ranks, default=_UNKNOWN)


def _by_number(first: list[str], second: list[str]) -> int:
    """Take the higher number. That is clear beside 0 or on a scale: 1 and 2 may mean yes and no."""
    on_scale = any(re.fullmatch(_SCALES, word) for word in set(first) & set(second))
    if on_scale:
        first, second = ([_ROMAN.get(word, word) for word in words] for words in (first, second))
    elif [w for w in first if w.isalpha()] != [w for w in second if w.isalpha()]:
        return 0
    numbers = ([float(word) for word in words if word[0].isdecimal()] for words in (first, second))
    for one, other in zip(*numbers, strict=False):
        if one != other:
            lead = _CLEAR if on_scale or 0 in (one, other) else 1
            return lead if other > one else -lead
    return 0


def means_no_lesion(name: str) -> bool:
    """Say whether a class's name says that there is nothing to find."""
    is_rest = name.casefold() in ("0", "background", "other", "rest")
    return is_rest or order_pair([name, "x"]) == ([name, "x"], True)
