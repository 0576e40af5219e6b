"""Clips to learn from and test on."""
