"""Summaries, verdicts and the gate: records in, DataFrames out. Nothing here imports torch."""
