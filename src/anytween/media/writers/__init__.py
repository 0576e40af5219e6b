"""Each kind of output, written as a stream."""
