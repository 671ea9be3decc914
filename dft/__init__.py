"""Energies that were calculated: entries, hulls, calculators, workflows and their store."""
