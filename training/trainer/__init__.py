"""Fitting, calibration and evaluation of networks."""
