"""What users read of a campaign: status, metrics, exports and the report."""
