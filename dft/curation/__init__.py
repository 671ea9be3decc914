"""From the records of a file to validated entries on an energy scale."""
