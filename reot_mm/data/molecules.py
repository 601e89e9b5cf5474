"""From a SMILES string to OGB's features, and to its scaffold."""

from typing import Any

from rdkit import Chem, rdBase
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

from reot_mm.errors import BadValue
from reot_mm.patches import import_ogb

import_ogb()

from ogb.utils.mol import smiles2graph  # noqa: E402


def featurise(smiles: str) -> dict[str, Any]:
    """Raises ValueError with the reason, in words that follow "the row"."""
    if not smiles:
        raise BadValue("has no SMILES")
    settings: Any = Chem.SmilesParserParams()
    settings.parseName = False  # or "CC O" would be ethane, named O
    with rdBase.BlockLogs():
        # RDKit drops what is not ASCII from either end, and reads the rest.
        if not smiles.isascii() or Chem.MolFromSmiles(smiles, settings) is None:
            raise BadValue(f"has a SMILES that RDKit cannot parse ({_problem(smiles)})")
        try:
            return smiles2graph(smiles)
        except ValueError as error:
            raise BadValue(f"has a bond that OGB has no feature for ({error})") from None


def _problem(smiles: str) -> str:
    unchecked = Chem.MolFromSmiles(smiles, sanitize=False) if smiles.isascii() else None
    problems = Chem.DetectChemistryProblems(unchecked) if unchecked else ()
    return problems[0].Message().strip() if problems else "its syntax is wrong"


def scaffold(smiles: str) -> str:
    """The Bemis-Murcko scaffold without stereochemistry, so that isomers share a split."""
    with rdBase.BlockLogs():
        return MurckoScaffoldSmiles(smiles, includeChirality=False)
