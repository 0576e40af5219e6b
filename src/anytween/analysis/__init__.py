"""Detection of scene cuts, repeated frames, damaged frames and dropped frames.

Start with `faults.find_faults`, which streams through a clip and yields a `FrameFlags` for each
frame. It works in two stages.

1. `faults.scan` shrinks each frame to a thumbnail, and chains three detectors: `damage`, `cuts` and
   `repeats`, in that order, since each looks past what the earlier ones flag. They share
   `frame_comparison`: the thumbnails, the measures that compare them, and a sliding window.
2. Filters in `faults` clear the flags of what is deliberate, such as a flash or a wait between
   typed letters. To tell motion from one picture replacing another they use `change_type`, which
   looks at the frames themselves.

Everything here is NumPy and OpenCV, and holds only a few frames at a time.
"""
