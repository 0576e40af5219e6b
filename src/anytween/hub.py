"""Fetching files from Hugging Face, and loading networks, without printing."""

import errno
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from anytween.errors import AnytweenError, ModelError, OutputError

# Fetching files from Hugging Face, and loading networks, without printing.


def is_id(name: str | Path) -> bool:
    """Under a folder that exists, a name is a path, even if mistyped."""
    shaped = isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
    return bool(shaped) and not Path(name).parent.exists()


def fetch(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    with _served(f"{name} of {repository}"):
        return Path(hf_hub_download(repository, name))


def snapshot(repository: str, patterns: Sequence[str]) -> Path:
    """A folder with the files that match."""
    from huggingface_hub import snapshot_download

    with _served(repository):
        return Path(snapshot_download(repository, allow_patterns=list(patterns)))


def missing_bytes(repository: str, patterns: Sequence[str]) -> int:
    """How much `snapshot` would download. With no connection that is nothing."""
    from huggingface_hub import snapshot_download

    try:
        with _served(repository):
            files = snapshot_download(repository, allow_patterns=list(patterns), dry_run=True)
    except ModelError:
        return 0
    return sum(file.file_size or 0 for file in files if file.will_download)


@contextmanager
def quiet(*libraries: str) -> Iterator[None]:
    """Hold back the progress bars and the advice of transformers or diffusers."""
    with ExitStack() as restore:
        for logging in (import_module(f"{library}.utils.logging") for library in libraries):
            restore.callback(logging.set_verbosity, logging.get_verbosity())
            logging.set_verbosity_error()
            if logging.is_progress_bar_enabled():
                restore.callback(logging.enable_progress_bar)
                logging.disable_progress_bar()
        yield


@contextmanager
def _served(what: str) -> Iterator[None]:
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            yield
    except Exception as error:  # the hub client has no common base for its failures
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES):
            where = "in Hugging Face's cache, which HF_HOME moves"
            raise OutputError(f"cannot store {what} {where}: {error.strerror}") from error
        raise ModelError(f"Hugging Face did not serve {what}") from error


# Asking for the optional packages that a command needs.


def require_extra(purpose: str, extra: str, *modules: str) -> None:
    """Raise, with the command that installs `extra`, unless every one of `modules` is there."""
    try:
        present = all(map(find_spec, modules))
    except ModuleNotFoundError:  # the parent of a dotted name
        present = False
    if not present:
        raise AnytweenError(
            f'{purpose} needs an extra: in the project\'s folder, pip install ".[{extra}]"'
            f" (or python run.py install {extra})"
        )
