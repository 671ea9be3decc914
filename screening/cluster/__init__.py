"""The environment, nodes and resources of a Ray cluster."""
