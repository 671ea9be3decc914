"""Fast inference for many decorations of one prototype."""
