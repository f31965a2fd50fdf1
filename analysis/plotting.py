"""The style of every figure, and its conversion from Matplotlib to a safe, accessible SVG."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree import ElementTree

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure as MatplotlibFigure
from matplotlib.rcsetup import cycler

from analysis.sections import FULL_WIDTH, Figure, format_value

MAX_PLOTTED_PROPERTIES = 36
_PIXELS_PER_INCH = 96
FULL_WIDTH_INCHES = FULL_WIDTH / _PIXELS_PER_INCH
TEXT_COLOR, MUTED_COLOR, GRID_COLOR = "#1c2430", "#5b6675", "#d9dee5"
# Okabe and Ito's colours, which colour-blind readers can distinguish.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5b6675")
BLUE, ORANGE = PALETTE[:2]
_build_colormap = LinearSegmentedColormap.from_list
SEQUENTIAL_COLORMAP = _build_colormap("blues", ["#e3eef7", "#56a5d8", "#08395e"], 41)
DIVERGING_COLORMAP = _build_colormap("signs", ["#b34700", "#f1efea", "#005b94"], 41)

_FONT_FAMILY = "system-ui, 'Segoe UI', 'Helvetica Neue', Arial, sans-serif"
_SVG_NAMESPACE = "http://www.w3.org/2000/svg"
_INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_RC_PARAMS = {
    "text.parse_math": False,  # A `$` in a name is a dollar sign.
    "svg.fonttype": "none",  # Text stays text, and the browser finds a font for any script.
    "svg.hashsalt": "crowdsem",  # The same data gives the same bytes.
    "font.size": 8.5,
    "text.color": TEXT_COLOR,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelcolor": MUTED_COLOR,
    "axes.edgecolor": GRID_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=PALETTE),
    "figure.labelsize": 8.5,
    "grid.color": GRID_COLOR,
    "grid.linewidth": 0.5,
    "xtick.color": GRID_COLOR,
    "ytick.color": GRID_COLOR,
    "xtick.labelcolor": MUTED_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
}

ElementTree.register_namespace("", _SVG_NAMESPACE)
ElementTree.register_namespace("xlink", "http://www.w3.org/1999/xlink")


@contextmanager
def create_figure(height: float, width: float = FULL_WIDTH_INCHES) -> Iterator[MatplotlibFigure]:
    """Yield an empty figure of `width` by `height` inches. Call `render_figure` inside the `with`
    block.
    """
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # A notebook's own settings must not change a report.
        matplotlib.rcParams.update(_RC_PARAMS)  # type: ignore[arg-type, unused-ignore]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = MatplotlibFigure(figsize=(width, height), layout="constrained")
        FigureCanvasSVG(figure)
        yield figure


def create_panels(
    figure: MatplotlibFigure, panel_count: int, column_count: int = 3, *, share: bool = True
) -> list[Axes]:
    """Return `panel_count` subplots of `figure` in rows of `column_count`.

    If `share` is true, the subplots share their x and y axes.
    """
    column_count = min(column_count, panel_count)
    grid_shape = math.ceil(panel_count / column_count), column_count
    grid = list(figure.subplots(*grid_shape, sharex=share, sharey=share, squeeze=False).flat)
    for unused_index in range(panel_count, len(grid)):
        grid[unused_index].remove()
        grid[unused_index - column_count].tick_params(labelbottom=True)
    return grid[:panel_count]


def add_colorbar(axes: Axes, mappable: ScalarMappable, label: str) -> None:
    """Add a vector colour bar for `mappable` beside `axes`, with the axis label `label`."""
    colorbar = axes.figure.colorbar(mappable, ax=axes, label=label, aspect=30, pad=0.02)
    colorbar.outline.set_visible(False)  # type: ignore[operator, unused-ignore]
    if colorbar.solids:
        # The default is an embedded bitmap.
        colorbar.solids.set(rasterized=False, edgecolor="face")


def label_rows(axes: Axes, labels: list[str]) -> None:
    """Label the y positions 0, 1, ... of `axes` with `labels`, top to bottom, and mark x = 0."""
    axes.axvline(0, color=MUTED_COLOR, linewidth=0.6, zorder=1.9)
    axes.set_yticks(range(len(labels)), [shorten_label(label) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def shorten_label(text: str, max_length: int = 28) -> str:
    """Return `text` on one line, with its middle elided if it exceeds `max_length` characters."""
    text, half_length = " ".join(text.split()), max_length // 2
    return text if len(text) <= max_length else f"{text[:half_length]}…{text[1 - half_length :]}"


def format_ranges(table: pd.DataFrame) -> str:
    """Return `name low to high; ...` from the index and the two columns of `table`."""
    rows = table.map(format_value).itertuples()
    return "; ".join(f"{label} {lower} to {upper}" for label, lower, upper in rows)


def limit_properties(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return the rows of the first `MAX_PLOTTED_PROPERTIES` properties of `table`, and a note.

    The note is empty unless rows were dropped. Nominal properties can expand to hundreds of
    measures.
    """
    property_names = table["property"].unique()
    if len(property_names) <= MAX_PLOTTED_PROPERTIES:
        return table, ""
    note = f"Shown: the first {MAX_PLOTTED_PROPERTIES} of {len(property_names):,} properties."
    return table[table["property"].isin(property_names[:MAX_PLOTTED_PROPERTIES])], note


def render_figure(
    figure: MatplotlibFigure, key: str, title: str, description: str, *notes: str
) -> Figure:
    """Return `figure` as an SVG `Figure` with `key` and `title`.

    `description` is its alternative text, and `notes` are joined into its note.
    """
    buffer = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))  # None omits an entry.
    FigureCanvasSVG(figure).print_svg(buffer, metadata=metadata)  # type: ignore[no-untyped-call]
    root = ElementTree.fromstring(_INVALID_XML_CHARACTER.sub("", buffer.getvalue()))
    _convert_styles_to_attributes(root)
    width, height = (round(inches * _PIXELS_PER_INCH) for inches in figure.get_size_inches())
    root.attrib |= {"width": str(width), "height": str(height), "role": "img"}
    root.attrib |= {"font-family": _FONT_FAMILY, "stroke-linejoin": "round"}
    for index, (tag, text) in enumerate((("title", title), ("desc", description))):
        root.insert(index, ElementTree.Element(f"{{{_SVG_NAMESPACE}}}{tag}"))
        root[index].text = _INVALID_XML_CHARACTER.sub("", text)
    svg = ElementTree.tostring(root, encoding="unicode")
    return Figure(key, title, description, svg, width, height, " ".join(notes).strip())


def _convert_styles_to_attributes(root: ElementTree.Element) -> None:
    """Replace the CSS under `root` by attributes, which a strict content security policy allows."""
    for element in root.iter():
        for stylesheet in element.findall(f"{{{_SVG_NAMESPACE}}}style"):
            element.remove(stylesheet)
        for declaration in element.attrib.pop("style", "").split(";"):
            css_property, _, css_value = map(str.strip, declaration.partition(":"))
            if css_property and css_property != "font-family":
                element.set(css_property, css_value)
