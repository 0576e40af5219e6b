"""The one training loop, which runs any engine's recipe."""
