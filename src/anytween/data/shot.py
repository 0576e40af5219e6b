"""An unbroken run of frames, as training and evaluation read it."""

from typing import Any, Literal, Protocol, get_args

from numpy.typing import NDArray

Split = Literal["train", "val", "test"]
SPLITS = get_args(Split)


class Shot(Protocol):
    """Evenly spaced frames. An array is one; others read or draw their frames when asked."""

    def __len__(self) -> int: ...

    def __getitem__(self, frames: slice, /) -> NDArray[Any]:
        """(frames, H, W, C)."""
        ...
