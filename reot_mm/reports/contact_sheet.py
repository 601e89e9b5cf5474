"""Many images on one picture, each with its number and a caption."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill

from reot_mm.data.spreadsheet import BOX, write_csv
from reot_mm.files import write_figure
from reot_mm.workflows.find_rare import Pick

from .figures import can_draw, plain_figure, thumbnail

COLUMNS, MOST = 8, 120
CAPTION_LETTERS = 26


def write_picks(picks: Sequence[Pick], table: Path, sheet: Path) -> None:
    header = ("path", "label", "score", *BOX * any(each.box for each in picks))
    write_csv(table, [header, *((*each[:3], *each.box) for each in picks)])
    if picks:
        write_contact_sheet(picks, sheet)


def write_contact_sheet(picks: Sequence[Pick], path: Path) -> None:
    picks = picks[:MOST]
    columns = min(COLUMNS, len(picks))
    rows = -(-len(picks) // columns)
    with plain_figure(1.8 * columns, 2.0 * rows) as figure:
        cells = figure.subplots(rows, columns, squeeze=False).flatten()
        for axes in cells:
            axes.set_axis_off()
        for number, (axes, pick) in enumerate(zip(cells, picks, strict=False), 1):
            if image := thumbnail(pick.path, pick.box, pick.size):
                axes.imshow(image)
            name = (
                fill(pick.label, CAPTION_LETTERS, max_lines=2)
                if can_draw(pick.label)
                else "(see the list)"
            )
            axes.set_title(f"{number}: {pick.score:.2f}\n{name}", size=8)
        write_figure(path, figure, dpi=100)
