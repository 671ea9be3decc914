"""One self-contained HTML page about a campaign, or about the Parquet file of a screen or a relaxation."""
