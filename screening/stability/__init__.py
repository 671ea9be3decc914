"""Relaxed compounds, judged against the reference and against the phases that it lacks."""
