"""Optional dependencies: checking that an extra is installed, and downloading from Hugging Face."""

import errno
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from anytween.errors import AnytweenError, ModelError, OutputError

TORCH_MODULES = "torch", "einops", "safetensors"  # what the `torch` extra installs
SCIENCE_MODULES = "xarray", "netCDF4", "zarr"
_TORCH_SIZE = "5.5 GB on Linux"  # where PyPI's torch brings CUDA
_EXTRA_SIZES = {  # on disk, once installed
    "torch": _TORCH_SIZE,
    "train": f"80 MB beside PyTorch's {_TORCH_SIZE}",
    "eval": f"180 MB beside PyTorch's {_TORCH_SIZE}",
    "diffusion": f"120 MB beside PyTorch's {_TORCH_SIZE}",
    "science": "130 MB",
    "studio": "2 MB",
}


def is_repo_id(name: str | Path) -> bool:
    """Return whether a name is a Hub id, "owner/name". It is a path if that folder exists."""
    has_shape = isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
    return bool(has_shape) and not Path(name).parent.exists()


def download_file(repository: str, name: str) -> Path:
    """Download one file of a repository into the cache, and return its path."""
    from huggingface_hub import hf_hub_download

    with _as_download_error(f"{name} of {repository}"):
        return Path(hf_hub_download(repository, name))


def download_snapshot(repository: str, patterns: Sequence[str]) -> Path:
    """Download the files that match the glob `patterns` into the cache, and return their folder."""
    from huggingface_hub import snapshot_download

    with _as_download_error(repository):
        return Path(snapshot_download(repository, allow_patterns=list(patterns)))


def count_missing_bytes(repository: str, patterns: Sequence[str]) -> int:
    """Return how many bytes `download_snapshot` would fetch, or 0 if the Hub cannot be reached."""
    from huggingface_hub import snapshot_download

    with suppress(ModelError), _as_download_error(repository):
        files = snapshot_download(repository, allow_patterns=list(patterns), dry_run=True)
        return sum(file.file_size or 0 for file in files if file.will_download)
    return 0


@contextmanager
def silence_logging(*libraries: str) -> Iterator[None]:
    """Turn off the progress bars and warnings of "transformers" or "diffusers" for a while."""
    with ExitStack() as restore:
        for logging in (import_module(f"{library}.utils.logging") for library in libraries):
            restore.callback(logging.set_verbosity, logging.get_verbosity())
            logging.set_verbosity_error()
            if logging.is_progress_bar_enabled():
                restore.callback(logging.enable_progress_bar)
                logging.disable_progress_bar()
        yield


@contextmanager
def _as_download_error(what: str) -> Iterator[None]:
    """Hide the Hub's progress bars, and turn its failures into ModelError or OutputError."""
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            yield
    except Exception as error:  # the hub client has no common base for its failures
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES):
            where = "in Hugging Face's cache, which HF_HOME moves"
            raise OutputError(f"cannot store {what} {where}: {error.strerror}") from error
        raise ModelError(f"Hugging Face did not serve {what}{explain_failure(error)}") from error


def explain_failure(error: BaseException | None) -> str:
    """Return why the Hub failed, after a colon, if the error or one of its causes tells."""
    while error:
        names = {kind.__name__ for kind in type(error).__mro__}
        if "GatedRepoError" in names:
            return ": it is gated, so accept its terms there and set HF_TOKEN"
        if "RepositoryNotFoundError" in names:
            return ": there is no such repository, or it is private"
        if getattr(getattr(error, "response", None), "status_code", None) == 429:
            return ": there have been too many requests, so try again later"
        if names & {"OfflineModeIsEnabled", "ConnectError", "TimeoutException"}:
            return ": it cannot be reached"
        error = error.__cause__
    return ""


def require_extra(purpose: str, extra: str, *modules: str) -> None:
    """Raise AnytweenError, with the command and size of `extra`, if any of `modules` is missing."""
    with suppress(ModuleNotFoundError):  # the parent of a dotted name
        if all(map(find_spec, modules)):
            return
    raise AnytweenError(
        f'{purpose} needs an extra: in the project\'s folder, pip install ".[{extra}]"'
        f" (or python run.py install {extra}), which takes {_EXTRA_SIZES[extra]}"
    )
