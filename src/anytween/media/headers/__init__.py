"""The parts of a video track's header that PyAV can neither read nor write.

FFmpeg's muxers are asked to reserve room in the header, and the additions are put there once the
file is complete. No picture or sound data moves.
"""
