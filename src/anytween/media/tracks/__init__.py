"""Sound, subtitles and chapters, carried through an edit list."""
