"""Data for training and evaluation: the user's footage, benchmark datasets and generated scenes."""
