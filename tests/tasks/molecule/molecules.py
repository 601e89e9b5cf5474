"""Made-up molecules whose labels can be read off the SMILES. Every fifth lacks its second."""

import itertools

RINGS = ["C1CC1", "C1CCC1", "C1CCCC1", "C1CCCCC1", "c1ccccc1", "C1CCOC1", "C1CCSC1", "c1ccoc1"]
RINGS += ["c1ccsc1", "C1COC1", "C1CCCCCC1"]
TAILS = ["C", "CO", "CN", "CCl", "CC", "C(Cl)CN", "CCO"]
ROWS = [
    (
        ring + tail,
        int("N" in tail),
        "" if index % 5 == 0 else int("Cl" in tail),
        ("train", "train", "val", "train", "test", "train")[index % 6],
    )
    for index, (ring, tail) in enumerate(itertools.product(RINGS, TAILS))
]


def csv_text(rows=ROWS):
    return "smiles,amine,halide,set\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
