"""The figures of the papers' analyses. Import this module lazily: Matplotlib loads slowly."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LogNorm, Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from analysis import plotting
from analysis.plotting import BLUE, MUTED_COLOR, ORANGE, create_figure, render_figure, shorten_label
from analysis.prediction.scores import Score
from analysis.sections import Figure, format_count, format_value
from analysis.solvers import FloatArray

_PANEL_COLUMNS = 3
_MAX_SCATTER_ITEMS = 150
"""The largest item count of a scatter plot. Above it the markers would overlap, so a hexagonal
histogram is drawn.
"""
_MAX_PREDICTION_POINTS = 1_500
_COLORMAP_SIZE = 41
"""The number of colors. Matplotlib embeds a color bar of 50 or more colors as a bitmap, which the
site's CSP blocks.
"""
_MAX_ANNOTATED_COLUMNS = 20
_CELL_TEXT_STYLE: dict[str, Any] = {"ha": "center", "va": "center", "size": 7.5, "in_layout": False}
_OTHER_TAG = "other"


def draw_contrasts(contrasts: pd.DataFrame, figure_id: str, title: str) -> Figure:
    """Draw `contrasts`, the rows of `subject_minus_object` for one kind of items.

    `figure_id` and `title` are the id and the title of the returned figure.
    """
    kept_contrasts = contrasts[contrasts["n/a"] == "kept"]
    sorted_contrasts = kept_contrasts.sort_values("difference", ascending=False)
    property_names = sorted_contrasts["property"].tolist()
    with create_figure(0.9 + 0.24 * len(property_names)) as figure:
        axes = figure.subplots()
        axes.axvline(0, color=MUTED_COLOR, linewidth=0.8)
        treatments = contrasts.groupby("n/a", sort=False)
        styles = zip(treatments, (BLUE, ORANGE), "os", (-0.15, 0.15), strict=False)
        for (treatment, estimates), color, marker, offset in styles:
            estimates = estimates.set_index("property").reindex(property_names)
            y = np.arange(len(property_names)) + (offset if treatments.ngroups > 1 else 0)
            axes.hlines(y, estimates["difference_lower"], estimates["difference_upper"], color)
            axes.plot(estimates["difference"], y, marker, color=color, label=f"N/A {treatment}")
        _set_row_labels(axes, property_names)
        axes.set_xlabel("Subject minus object: above 0, the property holds more of the subject")
        axes.grid(axis="x")
        if treatments.ngroups > 1:
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
        description = (
            "The mean difference between subject and object for each property, from "
            f"{format_value(sorted_contrasts['difference'].iloc[0])} for {property_names[0]} to "
            f"{format_value(sorted_contrasts['difference'].iloc[-1])} for {property_names[-1]}."
        )
        return render_figure(figure, figure_id, title, description, "Lines are 95% intervals.")


def draw_configuration_ranks(counts: pd.Series[int]) -> Figure:
    """Draw the descending `counts` of the configurations against their rank, on a log scale."""
    with create_figure(2.4) as figure:
        axes = figure.subplots()
        marker = "o" if len(counts) <= 50 else ""
        axes.plot(np.arange(1, len(counts) + 1), counts, marker=marker, color=BLUE)
        axes.set(yscale="log", xlabel="Rank", ylabel="Judgments (log scale)")
        axes.set_ylim(0.8, max(2.5, 1.4 * counts.max()))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(LogLocator(subs=(1,) if counts.max() > 100 else (1, 2, 5)))
        axes.yaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.grid(axis="y")
        description = (
            f"The frequency of {format_count(len(counts), 'configuration')}, "
            f"from {counts.max():,} down to {counts.min():,}."
        )
        return render_figure(figure, "configuration-ranks", "Configurations by rank", description)


def draw_label_densities(label_matrix: pd.DataFrame, pairs: pd.DataFrame) -> Figure:
    """Draw the joint density in `label_matrix` of each of `pairs`, the rows of `correlations`."""
    height, width = 2.4 * math.ceil(len(pairs) / _PANEL_COLUMNS), min(7.0, 2.8 * len(pairs))
    with create_figure(height, width) as figure:
        captions, panels = [], plotting.create_panels(figure, len(pairs), share=False)
        pair_columns = pairs["first"], pairs["second"], pairs["r"]
        for axes, x_name, y_name, r in zip(panels, *pair_columns, strict=True):
            x, y = label_matrix[[x_name, y_name]].dropna().to_numpy().T
            if len(x) > _MAX_SCATTER_ITEMS:
                colormap, norm = plotting.SEQUENTIAL_COLORMAP, LogNorm(0.3)
                axes.hexbin(x, y, gridsize=22, mincnt=1, norm=norm, cmap=colormap, linewidths=0.2)
            else:
                axes.scatter(x, y, s=14, color=BLUE, alpha=0.5, linewidths=0)
            x_ends = np.array([x.min(), x.max()])
            axes.plot(x_ends, y.mean() + r * y.std() / x.std() * (x_ends - x.mean()), color=ORANGE)
            title = f"r = {format_value(r)}"
            axes.set(xlabel=shorten_label(x_name), ylabel=shorten_label(y_name), title=title)
            axes.locator_params(nbins=4)
            captions.append(f"{y_name} against {x_name}, {title}")
        note = "Darker regions contain more items. The line is the least-squares fit."
        description = f"Plots of the items' labels: {'; '.join(captions)}."
        return render_figure(figure, "densities", "Labels against each other", description, note)


def draw_correlation_matrix(pairs: pd.DataFrame, property_names: list[str]) -> Figure:
    """Draw `pairs`, the result of `correlations`, as a heat map ordered by `property_names`."""
    matrix = pairs.pivot(index="second", columns="first", values="r")
    row_names = [property_name for property_name in property_names if property_name in matrix.index]
    column_names = [
        property_name for property_name in property_names if property_name in matrix.columns
    ]
    matrix = matrix.reindex(index=row_names, columns=column_names)
    description = f"A heat map of the correlations of {format_count(len(pairs), 'property pair')}."
    with create_figure(1.3 + 0.2 * len(matrix)) as figure:
        axes = figure.subplots()
        _draw_heat_map(axes, matrix, plotting.DIVERGING_COLORMAP, Normalize(-1, 1), "Pearson's r")
        return render_figure(figure, "correlation-grid", "All correlations", description)


def draw_role_means(means: pd.DataFrame, note: str) -> Figure:
    """Draw `means`, a matrix of roles by properties, as a heat map with the caption `note`."""
    min_mean, max_mean = math.floor(means.min().min()), math.ceil(means.max().max())
    description = f"A heat map of each property's mean for {format_count(len(means), 'role')}."
    with create_figure(1.5 + 0.22 * len(means)) as figure:
        axes, norm = figure.subplots(), Normalize(min_mean, max(max_mean, min_mean + 1))
        _draw_heat_map(axes, means, plotting.SEQUENTIAL_COLORMAP, norm, "Mean")
        if len(means.columns) <= _MAX_ANNOTATED_COLUMNS:
            for (y, x), mean in np.ndenumerate(means.to_numpy()):
                color = "white" if norm(mean) > 0.6 else plotting.TEXT_COLOR
                axes.text(x, y, format_value(float(mean), 1), color=color, **_CELL_TEXT_STYLE)
        return render_figure(figure, "role-grid", "Mean by role and property", description, note)


def draw_category_means(labels: pd.DataFrame, categories: pd.Series[str]) -> Figure:
    """Draw the mean of each column of `labels` in each of `categories`, with 95% intervals."""
    category_groups = labels.groupby(categories)
    category_means, margins = category_groups.mean(), 1.96 * category_groups.sem()
    row_count, y = math.ceil(len(labels.columns) / _PANEL_COLUMNS), np.arange(len(category_means))
    with create_figure(0.3 + row_count * (0.6 + 0.2 * len(category_means))) as figure:
        panels = plotting.create_panels(figure, category_means.shape[1], share=False)
        for panel_index, (axes, column) in enumerate(zip(panels, labels.columns, strict=False)):
            axes.axvline(labels[column].mean(), color=MUTED_COLOR, linewidth=0.8)
            axes.errorbar(category_means[column], y, xerr=margins[column], fmt="o", color=BLUE)
            _set_row_labels(axes, category_means.index.tolist())
            axes.tick_params(labelleft=panel_index % _PANEL_COLUMNS == 0)
            axes.set_title(shorten_label(column))
            axes.locator_params(axis="x", nbins=4)
        description = f"The mean label of each property in {len(category_means)} categories."
        note = "Lines are 95% intervals. The vertical line is the mean of all items."
        return render_figure(figure, "category-means", "Mean label by category", description, note)


def draw_predictions(
    scores: Sequence[Score],
    labels: FloatArray,
    predictions: FloatArray,
    tags: Sequence[str],
    note: str = "",
) -> Figure:
    """Draw `predictions` against `labels`, colored by the POS `tags`, with the caption `note`.

    Both matrices are items by properties. Each of `scores` gets a panel for its column.
    """
    common_tags = [tag for tag, _ in Counter(tags).most_common(len(plotting.PALETTE) - 1)]
    colors = dict(zip(common_tags, plotting.PALETTE, strict=False))
    tag_groups = np.array([tag if tag in colors else _OTHER_TAG for tag in tags])
    if _OTHER_TAG in tag_groups:
        colors[_OTHER_TAG] = plotting.PALETTE[-1]
    point_rows = np.random.default_rng(0).permutation(len(tags))[:_MAX_PREDICTION_POINTS]
    with create_figure(0.7 + 2.2 * math.ceil(len(scores) / _PANEL_COLUMNS)) as figure:
        panels = plotting.create_panels(figure, len(scores))
        for axes, score, x, y in zip(panels, scores, labels.T, predictions.T, strict=False):
            for tag, color in colors.items():  # Rarer tags are drawn later, and so on top.
                tag_rows = point_rows[tag_groups[point_rows] == tag]
                axes.plot(x[tag_rows], y[tag_rows], "o", color=color, ms=2.2, mew=0, alpha=0.6)
            center = float(y.mean())
            axes.axline((center, center), slope=1, color=MUTED_COLOR, linewidth=0.7)
            axes.set_title(f"{shorten_label(score.name, 20)}, ρ = {format_value(score.rho)}")
        figure.supxlabel("Label")
        figure.supylabel("Prediction")
        handles = [Line2D([], [], marker="o", ls="", color=color) for color in colors.values()]
        legend_labels = list(map(shorten_label, colors))
        figure.legend(handles, legend_labels, loc="outside upper center", ncols=len(handles))
        description = (
            f"For each property, the predictions of {len(point_rows):,} items against their "
            "labels, coloured by part of speech. The line marks a perfect prediction."
        )
        title = "Predicted against true labels"
        return render_figure(figure, "predictions", title, description, note)


def _set_row_labels(axes: Axes, row_labels: list[str]) -> None:
    axes.set_yticks(range(len(row_labels)), [shorten_label(row_label) for row_label in row_labels])
    axes.set_ylim(len(row_labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)


def _draw_heat_map(
    axes: Axes, matrix: pd.DataFrame, colormap: Colormap, norm: Normalize, label: str
) -> None:
    y, x = (np.arange(size + 1) - 0.5 for size in matrix.shape)
    colormap = colormap.resampled(_COLORMAP_SIZE)
    mesh = axes.pcolormesh(x, y, matrix.to_numpy(float), cmap=colormap, norm=norm)
    _set_row_labels(axes, matrix.index.tolist())
    x_labels = list(map(shorten_label, matrix.columns))
    axes.set_xticks(range(len(x_labels)), x_labels, rotation=40, ha="right", rotation_mode="anchor")
    axes.spines[:].set_visible(False)
    colorbar = axes.figure.colorbar(mesh, label=label, aspect=30, pad=0.02, ticks=MaxNLocator(4))
    colorbar.outline.set_visible(False)
