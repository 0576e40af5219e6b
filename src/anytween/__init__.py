"""Give it some frames of a video, and it makes the frames at any other times."""
