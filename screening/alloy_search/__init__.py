"""Campaigns over the orderings of a binary alloy, ranked by a surrogate model."""
