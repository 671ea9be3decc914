"""A campaign: rounds of screening, selecting, calculating and learning, kept in a store."""
