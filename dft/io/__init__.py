"""Readers of tables, structure files, VASP output and entry JSON."""
