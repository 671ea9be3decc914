"""Crystal graphs: 24 neighbours per atom, edges labelled by shell, and equivalent atoms merged."""

from training.graphs.building import build_graphs, build_site_graph
from training.graphs.packed import Graphs

__all__ = ["Graphs", "build_graphs", "build_site_graph"]
