"""Aggregate crowd answers while the job runs."""
