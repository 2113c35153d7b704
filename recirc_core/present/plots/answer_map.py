"""The map for a question as a Plotly figure, for notebooks. The page has present/loop_grid.py."""

import plotly.graph_objects as go

from recirc_core.present import answer_maps
from recirc_core.present.plots.figures import FAINT_GREY, blank_figure, literal, title
from recirc_core.results.answer_maps import AnswerMap

# Green and purple mean neither better nor worse, and differ for colour-blind readers too.
_COLOUR_SCALE = ["#0f8a6c", FAINT_GREY, "#7c3aed"]
_SIZE_IN_PIXELS = 560


def answer_map_figure(found: AnswerMap) -> go.Figure:
    """Draw each cell's change in the margin or, if nothing was measured, its slope."""
    cells = found.measured_cells or found.cells
    pushes = [answer_maps.push_of(found, cell) for cell in cells]
    if found.measured_cells:
        heading = f"Change in the margin at strength {answer_maps.strength(found.alpha or 0)}"
        limit = answer_maps.scale_of(found)
    else:
        heading = "Slope of the margin at strength zero, which is only an estimate"
        limit = max(answer_maps.SMALLEST_SCALE, *map(abs, pushes))
    tiles = go.Heatmap(
        x=[cell.destination for cell in cells],
        y=[cell.source for cell in cells],
        z=pushes,
        text=[literal(answer_maps.about_cell(found, cell)) for cell in cells],
        hoverinfo="text",
        hoverongaps=False,
        colorscale=_COLOUR_SCALE,
        zmin=-limit,
        zmax=limit,
        xgap=1,
        ygap=1,
    )
    toward = answer_maps.quote(found.contrast.toward)
    against = answer_maps.quote(found.contrast.against)
    return blank_figure(tiles).update_layout(
        title=title(heading, literal(f"Above zero favours {toward}, and below it {against}.")),
        xaxis={"title": "Destination layer (shallow)", "showgrid": False},
        yaxis={"title": "Source layer (deep)", "showgrid": False},
        width=_SIZE_IN_PIXELS,
        height=_SIZE_IN_PIXELS,
    )
