"""Find the slides that may be one patient's. Such a group is never on two sides of a fold.

That costs nothing if they are two people, so a likeness is enough.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping

from wsimil.cohort.barcodes import barcode_patient
from wsimil.cohort.spelling import id_parts

_BLOCK = re.compile(r"(.*\d)[-_. ]?[a-z]\d?", re.I)
"""A case's number, and the letter of a block or part."""
_MOST_OF_A_PATIENT = 16
_MOST_IF_NAMED = 4
"""A patient column that repeats the slides' ids may be right, so a stem then needs fewer slides."""
_LEAST_STEMS, _LEAST_SHARED_STEMS = 10, 5
"""Fewer stems than this name sites, years or classes, and not patients."""


def joined(names: Iterable[str], links: Iterable[Collection[str]]) -> dict[str, str]:
    """Return, for each name, the first of those that it is linked to, directly or not."""
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(names)
    for first, *others in filter(None, links):
        for other in others:
            groups.merge(first, other)
    return {name: first for group in groups.subsets() for first in [min(group)] for name in group}


def sharing(keys: Iterable[tuple[str, Hashable]]) -> list[list[str]]:
    """Return the names that have a key in common. An empty key is nobody's."""
    names = defaultdict(list)
    for name, key in keys:
        if key:
            names[key].append(name)
    return [own for own in names.values() if len(set(own)) > 1]


def links_by_name(slides: Mapping[str, tuple[str, str]]) -> list[list[str]]:
    """Link slides by their ids and their patients' ids, as a pair. A patient's may be empty."""
    patients = {key: patient for key, (_, patient) in slides.items() if patient}
    alone = {key: slide for key, (slide, patient) in slides.items() if not patient}
    repeated = {key: slide for key, (slide, patient) in slides.items() if patient == slide}
    barcodes = ((key, barcode_patient(name)) for key, names in slides.items() for name in names)
    blocks = {key: _BLOCK.sub(r"\1", name) for key, name in patients.items()}
    return [
        *sharing(barcodes),
        *_alike(patients),
        *_alike(alone),
        *_by_stem(patients, {key: id_parts(stem) for key, stem in blocks.items()}),
        *_by_stem(alone, _stems(alone, _MOST_OF_A_PATIENT)),
        *_by_stem(repeated, _stems(repeated, _MOST_IF_NAMED)),
    ]


def _alike(names: Mapping[str, str]) -> list[list[str]]:
    """Link `H-001` and `h1`, and also `12-345` and `12345`, but not `1-23` and `12-3`."""
    parts = {key: id_parts(name) for key, name in names.items()}
    unbroken = {key: id_parts(re.sub(r"(?<=\d)[\W_]+", "", name)) for key, name in names.items()}
    written = set(parts.values())
    return sharing([*parts.items(), *(each for each in unbroken.items() if each[1] in written)])


def _stems(names: Mapping[str, str], most: int) -> dict[str, tuple[str, ...]]:
    """Cut each id after its first number that few slides share, as `S21-1234` of `S21-1234-A1`."""
    prefixes = {}
    for key, name in names.items():
        parts = id_parts(name)
        prefixes[key] = [parts[: end + 1] for end, part in enumerate(parts) if part.isdigit()]
    counts = Counter(prefix for own in prefixes.values() for prefix in own)
    return {
        key: next((prefix for prefix in own if counts[prefix] <= most), ())
        for key, own in prefixes.items()
    }


def _by_stem(names: Mapping[str, str], stems: Mapping[str, Hashable]) -> list[list[str]]:
    """Link ids that share a stem, if the cohort's ids are made that way."""
    usable = {key: stem for key, stem in stems.items() if not barcode_patient(names[key])}
    links = [keys for keys in sharing(usable.items()) if len({names[key] for key in keys}) > 1]
    is_pattern = len(links) >= _LEAST_SHARED_STEMS and len(set(usable.values())) >= _LEAST_STEMS
    return links if is_pattern else []
