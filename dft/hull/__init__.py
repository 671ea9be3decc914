"""The convex hull of formation energies, and the reference phases that it starts from."""

from dft.hull.hull import Hull
from dft.hull.reference import Reference, load_reference

__all__ = ["Hull", "Reference", "load_reference"]
