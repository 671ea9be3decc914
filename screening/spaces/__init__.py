"""Spaces of candidates: the ways to put elements on a prototype, each known by an integer."""

from screening.spaces.settings import SpaceSettings
from screening.spaces.space import PrototypeSpace, build_space

__all__ = ["PrototypeSpace", "SpaceSettings", "build_space"]
