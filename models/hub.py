"""Fetches the files of a Hugging Face repository."""

from pathlib import Path

from .errors import ModelError

PREFIX = "hf://"
WEIGHTS = "model.safetensors"


def download(repository: str, name: str) -> Path | None:
    """Takes `hf://REPO`, and gives None if it has no such file. One that was fetched before needs no network."""
    import huggingface_hub  # Slow to import, and most runs never need it.
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        return Path(huggingface_hub.hf_hub_download(repository.removeprefix(PREFIX), name))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # Its errors share no base class: they come from the Hub, HTTP and the disk.
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"Could not download {repository} ({reason}), for its {name}. Check the name and the network, set "
            f"HF_TOKEN for a private repository, or fetch its {WEIGHTS} elsewhere and give that file to --init_from."
        ) from error


def download_weights(repository: str) -> Path:
    if path := download(repository, WEIGHTS):
        return path
    raise ModelError(
        f"{repository} has no {WEIGHTS}, the one kind of PyTorch file that we read. Save its weights as one, with "
        "timm or transformers, and give that file to --init_from."
    )
