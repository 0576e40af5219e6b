"""Each kind of input, opened as a source."""
