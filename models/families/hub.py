"""Fetches the files of a Hugging Face repository."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import ModelError

PREFIX = "hf://"
WEIGHTS = "model.safetensors"
SETTLED = "timm/"  # It publishes new weights under a new name, so a cached copy is never out of date.


def download(repository: str, name: str) -> Path | None:
    """Returns the local copy of a file of `hf://REPO`, or None if it has none. A second call needs no network."""
    path = _fetch(repository, name)
    if not path or _is_whole(path):
        return path
    with suppress(ModelError):
        if (fresh := _fetch(repository, name, force_download=True)) and _is_whole(fresh):
            return fresh
    raise ModelError(
        f"The copy of {repository}'s {name} is damaged: its checksum is wrong, and no sound one could be "
        f"downloaded. Delete {path.resolve()}, and try again with a network."
    )


def _is_whole(path: Path) -> bool:
    """Checks a cached file against the checksum that its blob is named by: SHA-256 if it is large, else git's."""
    blob = path.resolve()
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", blob.name):
        return True
    digest = hashlib.sha256() if len(blob.name) == 64 else hashlib.sha1(b"blob %d\0" % blob.stat().st_size)
    with blob.open("rb") as file:
        return hashlib.file_digest(file, lambda: digest).hexdigest() == blob.name


def _fetch(repository: str, name: str, **options: Any) -> Path | None:
    import huggingface_hub  # Slow to import, and most runs never need it.
    from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

    repo_id = repository.removeprefix(PREFIX)
    may_reuse = repo_id.startswith(SETTLED) and not options
    try:
        if may_reuse and isinstance(cached := huggingface_hub.try_to_load_from_cache(repo_id, name), str):
            return Path(cached)
        return Path(huggingface_hub.hf_hub_download(repo_id, name, **options))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # Its errors share no base class: they come from the Hub, HTTP and the disk.
        # Offline. The weights are fetched last, so what is not beside them is not in the repository.
        is_offline = isinstance(error, LocalEntryNotFoundError)
        if is_offline and isinstance(huggingface_hub.try_to_load_from_cache(repo_id, WEIGHTS), str):
            return None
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
