"""Names for the parts of a model, where a file repeats them."""

from collections.abc import Sequence


def distinct(names: Sequence[str]) -> list[str]:
    """`names` with a number after each repeat: `hand`, `hand_2`."""
    taken = set(names)
    counts = dict.fromkeys(names, 0)
    result = []
    for name in names:
        unique = name
        counts[name] += 1
        while counts[name] > 1 and (unique := f"{name}_{counts[name]}") in taken:
            counts[name] += 1
        taken.add(unique)
        result.append(unique)
    return result
