"""Bounded video from any video diffusion model: CPAG and its baselines over one contract."""
