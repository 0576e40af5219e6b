"""The public functions and the lazy `Clip`, with the parsing of what their callers pass in."""
