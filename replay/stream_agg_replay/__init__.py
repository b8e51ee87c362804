"""Simulated crowds, the replay driver, scoring and reports."""
