"""Datasets of graphs, their labels and their splits."""
