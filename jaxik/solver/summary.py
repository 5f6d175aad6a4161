"""A solution, or a batch of any size, as a notebook shows it."""

import numpy as np

from jaxik._core import display
from jaxik.solver.report import Outcome
from jaxik.solver.status import Status, in_words


def as_html(solution: Outcome) -> str:
    """Its statuses and errors."""
    status = np.asarray(solution.status)
    errors = 1e3 * np.asarray(solution.errors)
    names = {int(s): in_words(s) for s in Status}
    if status.ndim == 0:
        caption = f"Solution: {names.get(int(status))}; {solution.iterations} steps from {solution.attempts} start(s)"
        rows = [(i, *(f"{x:.3g}" for x in error)) for i, error in enumerate(errors)]
        q = np.array2string(np.asarray(solution.q), 100, 4, suppress_small=True)
        table = display.table(caption, ("task", "error [mm]", "error [mrad]"), rows)
        return f"{table}<pre>q = {display.text(q)}</pre>"
    counts = [(name, int((status == code).sum())) for code, name in names.items()]
    shares = [(name, f"{count:,}", f"{100 * count / status.size:.6g}%") for name, count in counts if count]
    tally = display.table(f"{status.size:,} solutions, of shape {status.shape}", ("status", "count", "share"), shares)
    spreads = []
    for name, chosen in ("successes", status == 0), ("others", (status != 0) & np.isfinite(errors).all((-2, -1))):
        for i, own in enumerate(errors[chosen].swapaxes(0, 1) if chosen.any() else ()):
            spreads.append((name, i, *(f"{f(x):.3g}" for x in own.T for f in (np.median, np.max))))
    header = "among", "task", "median [mm]", "worst [mm]", "median [mrad]", "worst [mrad]"
    return tally + (display.table("Errors", header, spreads) if spreads else "")
