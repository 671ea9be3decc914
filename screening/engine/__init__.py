"""Ranks a space with a model: batches, the filter, shards and Ray actors."""
