"""Hiding frames, rebuilding them and scoring the result: metrics, protocols and reports."""
