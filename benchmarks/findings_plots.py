"""The two plots of `findings.py`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from dft.core.elements import NUMBERS
from training.networks.elemnet import GROUPS, PERIODS, get_table_position


def plot_periodic_tables(tables: Mapping[str, Mapping[str, float]], path: Path) -> None:
    """For each title, the error in eV/atom of the compounds that contain each element."""
    figure = Figure(figsize=(8, 3.1 * len(tables)), layout="constrained")
    for axes, (title, errors) in zip(figure.subplots(len(tables)), tables.items(), strict=True):
        grid = np.full((PERIODS, GROUPS), np.nan)
        for symbol, error in errors.items():
            period, group = get_table_position(NUMBERS[symbol])
            grid[period, group] = 1000 * error
            axes.text(group, period, f"{symbol}\n{1000 * error:.0f}", ha="center", va="center", size=8)
        axes.pcolormesh(
            range(GROUPS), range(PERIODS), grid, cmap="Oranges", vmin=0, vmax=1.4 * np.nanmax(grid)
        )
        axes.set(title=f"{title}: MAE in meV/atom", ylim=(PERIODS - 0.5, 0.5))
        axes.axis("off")
    _save_figure(figure, path)


def plot_learning_curves(
    sizes: Sequence[int], curves: Mapping[str, Mapping[str, Sequence[float]]], path: Path
) -> None:
    figure = Figure(figsize=(2.8 * len(curves), 3.2), layout="constrained")
    for axes, (title, errors) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        for label, values in errors.items():
            axes.semilogx(sizes[: len(values)], values, "o-", label=label)
        axes.set_xticks(sizes, map(str, sizes))
        axes.set(title=title, xlabel="training structures", ylabel="test MAE (meV/atom)", ylim=(0, None))
        axes.minorticks_off()
        axes.legend()
    _save_figure(figure, path)


def _save_figure(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "hullscan"}):
        figure.savefig(path, metadata={"Date": None})
