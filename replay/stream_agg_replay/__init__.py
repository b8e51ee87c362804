"""Simulated crowds, the replay driver, scoring and reports."""

from stream_agg_replay.scenario import Arrivals, Crowd, Scenario, Turncoats, Wave
from stream_agg_replay.simulator import Simulation, simulate

__all__ = ["Arrivals", "Crowd", "Scenario", "Simulation", "Turncoats", "Wave", "simulate"]
