"""Imported entries in a store: adding them, and using them in hulls and training sets."""
