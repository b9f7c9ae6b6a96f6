"""Fetches the files of a Hugging Face repository."""

from pathlib import Path

from .errors import ModelError

PREFIX = "hf://"


def download(repository: str, name: str) -> Path:
    """Takes `hf://REPO`. A file that was fetched before is found in the Hub's cache, also without a network."""
    import huggingface_hub  # Slow to import, and most runs never need it.

    try:
        return Path(huggingface_hub.hf_hub_download(repository.removeprefix(PREFIX), name))
    except Exception as error:  # Its errors share no base class: they come from the Hub, HTTP and the disk.
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"Could not download {repository} ({reason}), for its {name}. Check the name and the network, set "
            "HF_TOKEN for a private repository, or fetch its model.safetensors elsewhere and give that file to "
            "--init_from."
        ) from error
