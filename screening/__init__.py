"""The search: spaces, the screening engine, campaigns and the command line."""
