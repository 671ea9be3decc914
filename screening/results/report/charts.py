"""The report's charts, as plotly.js figures. Their size does not grow with the number of results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from dft.core.elements import parse_formula

Figure = dict[str, Any]
Results = Sequence[Mapping[str, Any]]

MAX_POINTS = 3_000  # beyond this a scatter is drawn as a density, and a curve is thinned
ON_HULL = 1e-6  # eV/atom
FIND_COLOUR, OTHER_COLOUR, ACCENT_COLOUR = "#149c8c", "#94a1b2", "#d9730d"
DENSITY_COLOURS = [[0, f"{FIND_COLOUR}30"], [0.6, FIND_COLOUR], [1, ACCENT_COLOUR]]
GUIDE_STYLE = {"color": "#7c8896", "width": 1, "dash": "dot"}


def plot_parity(results: Results, threshold: float) -> Figure | None:
    """Predicted against calculated distance to the hull."""
    known = [result for result in results if result.get("predicted") is not None]
    if not known:
        return None
    x, y = _get_column(known, "e_above_hull"), _get_column(known, "predicted")
    span = _compute_axis_range(np.concatenate([x, y]), threshold)
    if len(known) > MAX_POINTS:
        counts, edges, _ = np.histogram2d(y, x, bins=80, range=[span, span])
        shade = np.where(counts > 0, np.log1p(counts), np.nan).round(2)
        density = {"x": edges, "y": edges, "z": shade, "customdata": counts.astype(int), "showscale": False}
        hover = {"hovertemplate": "%{customdata:,} results<extra></extra>", "hoverongaps": False}
        traces = [{"type": "heatmap", "colorscale": DENSITY_COLOURS, **density, **hover}]
    else:
        traces = [
            _create_scatter("above the threshold", known, x, y, x > threshold, OTHER_COLOUR),
            _create_scatter("finds", known, x, y, x <= threshold, FIND_COLOUR),
        ]
    traces.append(_create_guide_line(span, span))
    return _create_figure(traces, "calculated (eV/atom)", "predicted (eV/atom)", x_range=span, y_range=span)


def plot_distances(results: Results, threshold: float) -> Figure:
    """A histogram with an edge at the threshold, so that no bar mixes finds with other results."""
    values = _get_column(results, "e_above_hull")
    low, high = _compute_axis_range(values, threshold)
    width = (high - low) / 45
    # Bar n holds (threshold + (n - 1) width, threshold + n width]. Outliers join the last bar shown.
    bars, counts = np.unique(np.ceil((values.clip(low, high) - threshold) / width), return_counts=True)
    centres = threshold + (bars - 0.5) * width
    traces = [
        {"type": "bar", "name": name, "x": centres[mask], "y": counts[mask], "marker": {"color": colour}}
        | {"width": 0.9 * width, "hovertemplate": "%{y:,} near %{x:.3f}<extra></extra>"}
        for name, mask, colour in [
            ("finds", bars <= 0, FIND_COLOUR),
            ("above the threshold", bars > 0, OTHER_COLOUR),
        ]
    ]
    return _create_figure(traces, "distance to the hull (eV/atom)", "results", barmode="overlay")


def plot_discovery(results: Results, calculation_ids: Sequence[str], threshold: float) -> Figure:
    """Finds against calculations spent. `calculation_ids` has their ids in the order in which they ended."""
    order = {calculation: index for index, calculation in enumerate(calculation_ids, 1)}
    indices = np.array([order.setdefault(result["calculation"], len(order) + 1) for result in results])
    is_find = _get_column(results, "e_above_hull") <= threshold
    cumulative_finds = np.bincount(indices[is_find], minlength=len(order) + 1).cumsum()
    x = np.unique(np.linspace(0, len(order), MAX_POINTS).round().astype(int))
    rounds = _get_column(results, "round")
    numbers = np.unique(rounds).astype(int)
    ends = np.array([indices[rounds == number].max() for number in numbers])
    traces = [
        {
            "name": "this campaign",
            "mode": "lines",
            "x": x,
            "y": cumulative_finds[x],
            "line": {"color": FIND_COLOUR},
        }
        | {
            "fill": "tozeroy",
            "fillcolor": f"{FIND_COLOUR}18",
            "hovertemplate": "%{y:,} after %{x:,}<extra></extra>",
        },
        {"name": "end of a round", "mode": "markers", "x": ends, "y": cumulative_finds[ends], "text": numbers}
        | {"marker": {"color": "#fff", "size": 9, "line": {"color": FIND_COLOUR, "width": 2}}}
        | {"hovertemplate": "round %{text}: %{y:,} after %{x:,}<extra></extra>"},
    ]
    is_random = np.array([result.get("chosen") == "random" for result in results])
    if 0 < is_random.sum() < len(results):
        line = _create_guide_line([0, len(order)], [0, len(order) * is_find[is_random].mean()])
        traces.append(
            line | {"name": f"at the rate of its {is_random.sum():,} random picks", "showlegend": True}
        )
    return _create_figure(traces, "calculations spent", "finds")


def plot_error_by_element(results: Results) -> Figure | None:
    """The error of the predicted distance, over the results that hold each element."""
    errors = defaultdict(list)
    for result in results:
        if result.get("predicted") is not None:
            for symbol in set(result["elements"]):
                errors[symbol].append(result["predicted"] - result["e_above_hull"])
    if not errors:
        return None
    absolute = {symbol: np.abs(values).mean() for symbol, values in errors.items()}
    symbols = sorted(absolute, key=absolute.__getitem__, reverse=True)
    shared: Figure = {"x": symbols, "customdata": [len(errors[symbol]) for symbol in symbols]}
    shared["hovertemplate"] = "%{x}: %{y:.3f} over %{customdata:,} results<extra></extra>"
    traces: list[Figure] = [
        {"type": "bar", "name": "mean absolute", "y": [absolute[symbol] for symbol in symbols], **shared}
        | {"marker": {"color": OTHER_COLOUR}},
        {"mode": "markers", "name": "mean signed", "y": [np.mean(errors[s]) for s in symbols], **shared}
        | {"marker": {"color": ACCENT_COLOUR, "size": 7, "symbol": "diamond"}},
    ]
    figure = _create_figure(traces, "", "predicted − calculated (eV/atom)")
    figure["layout"]["xaxis"] |= {
        "type": "category",
        "dtick": 1,
        "tickangle": 0 if len(symbols) < 25 else -90,
    }
    return figure


def plot_binary_hull(results: Results) -> Figure | None:
    """Formation energy against concentration, if the results are of two elements in all."""
    elements = sorted({symbol for result in results for symbol in result["elements"]})
    if len(elements) != 2 or any(result.get("e_form") is None for result in results):
        return None
    compositions = {formula: parse_formula(formula) for formula in {result["formula"] for result in results}}
    fractions = {
        name: atoms.get(elements[1], 0) / sum(atoms.values()) for name, atoms in compositions.items()
    }
    x = np.array([fractions[result["formula"]] for result in results]).round(9)
    y, distances = _get_column(results, "e_form"), _get_column(results, "e_above_hull")
    # Read off the distances, so that the line also follows competing phases that are not among the results.
    hull = sorted(({0.0: 0.0, 1.0: 0.0} | dict(zip(x, y - distances.clip(0), strict=True))).items())
    is_ground_state = distances <= ON_HULL
    nearest = distances <= np.sort(distances)[:MAX_POINTS][-1]
    states = _create_scatter("ground states", results, x, y, is_ground_state, FIND_COLOUR)
    states["marker"] |= {"size": 11, "opacity": 1}
    traces = [
        _create_scatter("above the hull", results, x, y, nearest & ~is_ground_state, OTHER_COLOUR),
        _create_guide_line(*zip(*hull, strict=True)) | {"line": {"color": FIND_COLOUR, "width": 2}},
        states | {"mode": "markers+text", "textposition": "bottom center", "cliponaxis": False},
    ]
    return _create_figure(
        traces, f"share of {elements[1]} in {'–'.join(elements)}", "formation energy (eV/atom)"
    )


def _get_column(results: Results, key: str) -> np.ndarray:
    return np.array([result[key] for result in results], dtype=float)


def _compute_axis_range(values: np.ndarray, threshold: float) -> list[float]:
    """An axis that shows the hull and the threshold, and that excludes outliers."""
    lower_quartile, upper_quartile = np.nanpercentile(values, [25, 75])
    inliers = values[
        np.abs(values - np.nanmedian(values)) <= 10 * (upper_quartile - lower_quartile) + abs(threshold)
    ]
    low, high = min(inliers.min(), 0, threshold), max(inliers.max(), 0, threshold)
    margin = 0.04 * (high - low) or 0.01
    return [low - margin, high + margin]


def _create_scatter(
    name: str, results: Results, x: np.ndarray, y: np.ndarray, mask: np.ndarray, colour: str
) -> Figure:
    return {
        "name": name,
        "mode": "markers",
        "x": x[mask].round(5),
        "y": y[mask].round(5),
        # Escaped, because plotly interprets markup.
        "text": [escape(results[row]["formula"]) for row in np.flatnonzero(mask).tolist()],
        "marker": {"color": colour, "size": 7 if len(results) < 600 else 5, "opacity": 0.75},
        "hovertemplate": "<b>%{text}</b><br>%{x:.3f}, %{y:.3f}<extra></extra>",
    }


def _create_guide_line(x: Sequence[float], y: Sequence[float]) -> Figure:
    return {"mode": "lines", "x": x, "y": y, "line": GUIDE_STYLE, "hoverinfo": "skip", "showlegend": False}


def _create_figure(
    traces: list[Figure], x_title: str, y_title: str, x_range: Any = None, y_range: Any = None, **layout: Any
) -> Figure:
    axis = {"automargin": True}
    return {
        "data": traces,
        "layout": {
            "xaxis": axis | {"title": {"text": x_title, "standoff": 8}, "range": x_range},
            "yaxis": axis | {"title": {"text": y_title, "standoff": 8}, "range": y_range},
            "margin": {"l": 10, "r": 10, "t": 28, "b": 10},
            "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
            "hovermode": "closest",
            **layout,
        },
    }
