"""The acceptance tables of foot placement, on four motion captures.

    python benchmarks/feet.py [FOLDER]        the folder of walk.bvh, run.bvh, jump_turn.bvh and hop.bvh

`judges/feet.py` has the measures. The exit status is 1 if a limit is missed; a goal that is missed is only marked.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
from judges.feet import CLIPS, INF, STAIRS, Case, Quality, Row, runs

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "motion"


def table(title: str, rows: list[Row]) -> int:
    """Print rows, with limits in brackets, and count those that miss one."""
    print(f"\n{title}\n{'':28}" + "".join(f"{name:>15}" for name in Quality._fields))
    for row in rows:
        cells = (
            f"{x:.1f}" + (f" ({top:.3g})" * bool(top < INF)) for x, top in zip(row.measured, row.limit, strict=True)
        )
        note = f"  over the goal of {row.goal:.1f}" * bool(row.measured.pop > row.goal)
        print(f"{row.label:28}" + "".join(f"{c:>15}" for c in cells) + ("  MISSED" if row.missed else note), flush=True)
    return sum(bool(row.missed) for row in rows)


def main(folder: Path) -> int:
    cases, free = [Case(folder, name) for name in CLIPS], Quality(*[INF] * 5)
    print("Penetration, hover and worst drift in mm, slide in mm/s, pop in degrees per frame squared.")
    labels = (f"{c.name} {c.speed:.2f} m/s, {'+'.join(str(len(runs(x))) for x in c.contacts.T)}" for c in cases)
    table("The sources, with their contacts", [Row(s, c.source, free) for s, c in zip(labels, cases, strict=True)])
    missed = table("Whole clip, locking off", [case.unlocked() for case in cases])
    missed += table("Whole clip", [row for case in cases for row in case.whole()])
    missed += table("Frame by frame, with the clip's next footprint", [row for c in cases for row in c.stepwise()])
    # Without a footprint no foothold can be chosen, so the limits are shown here only for comparison.
    table("Not counted: frame by frame, from the present pose and contacts alone", list(cases[0].stepwise(live=True)))

    print("\nPop with prediction, which must be less on stairs, and without")
    for ground, *_ in cases[0].grounds():
        if ground.name.split()[0] in STAIRS:
            ahead, blind = (cases[0].measure(cases[0].play(ground, predict=on), ground).pop for on in (True, False))
            missed += (worse := ground.name.startswith("stairs") and not ahead < blind)
            print(f"{ground.name:28}{ahead:15.1f}{blind:15.1f}" + "  MISSED" * bool(worse))
    print("\nAnkles at 30, 60 and 120 Hz, greatest distance in mm (15)")
    for case in cases:
        for ground in [case.slope(0), case.slope(20)] + [
            case.stairs("stairs", w, 0) for w in (1, -1) if case is cases[0]
        ]:
            missed += (far := not (distance := case.disagreement(ground)) <= 15)
            print(f"{case.name + ', ' + ground.name:28}{distance:15.1f}" + "  MISSED" * far)
    print(f"\n{missed} limits missed")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if len(sys.argv) > 1 else FOLDER))
