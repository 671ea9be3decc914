"""The Materials Project's 2020 energy corrections, and the settings that they presuppose."""
