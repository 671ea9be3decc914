"""Ways to turn a structure into an entry."""
