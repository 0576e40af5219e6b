"""The viewer that the studio, the demo and `eval`'s report share.

It plays a result beside its inputs on one clock, above a timeline of made frames and faults. The
player is plain JavaScript in `static/`, with no build step. `ViewerClip` describes a clip to it,
and `render_assets` and `render_viewer` put it in a page that works from disk.
"""

from anytween.viewer.clip import ViewerClip, encode_video, read_frame_times
from anytween.viewer.embed import STATIC_FOLDER, render_assets, render_viewer

__all__ = [
    "STATIC_FOLDER",
    "ViewerClip",
    "encode_video",
    "read_frame_times",
    "render_assets",
    "render_viewer",
]
