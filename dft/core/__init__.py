"""Crystals, elements, entries and energy scales, and the errors, files and progress output of every layer."""
