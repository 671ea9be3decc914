"""Models that predict energies, and how they are fitted and scored."""
