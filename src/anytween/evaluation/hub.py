"""Fetching the weights of a metric's network."""

from pathlib import Path

from anytween.errors import ModelError


def fetch(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(hf_hub_download(repository, name))
    except Exception as error:  # the hub client has no common base for its failures
        raise ModelError(f"Hugging Face did not serve {name} of {repository}") from error
