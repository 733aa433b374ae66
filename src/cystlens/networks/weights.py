"""The one place that uses the network: fetching an encoder's pretrained weights."""

from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, HFValidationError

from cystlens.errors import InputError
from cystlens.networks.settings import EncoderRecord
from cystlens.progress import say

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def fetch(source: str, revision: str, *names: str) -> Path | None:
    """The first of these files that a folder or a Hugging Face repository has."""
    if Path(source).is_absolute():
        return next((path for name in names if (path := Path(source, name)).is_file()), None)
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        for name in names:
            if isinstance(cached := try_to_load_from_cache(source, name, revision=revision), str):
                return Path(cached)
        for name in names:
            try:
                return Path(hf_hub_download(source, name, revision=revision))
            except EntryNotFoundError as error:
                if isinstance(error, OSError) and getattr(error, "response", None) is None:
                    raise  # the hub was not reached, which says nothing about the file
    except (OSError, HFValidationError) as error:
        raise InputError(
            f"Cannot download {source} from huggingface.co. Check the name and connect to the internet for this one "
            "run. For a gated model, request access on its page and run 'hf auth login'. Or give --encoder a folder."
        ) from error
    return None


def download_weights(record: EncoderRecord) -> Path:
    """The weights' file, with the model's configuration beside it."""
    source = str(record.weights)
    if not Path(source).is_absolute() and not try_to_load_from_cache(
        source, "config.json", revision=record.revision
    ):
        say(f"Downloading {source} ({record.terms}), once.")
    if not (
        fetch(source, record.revision, "config.json")
        and (weights := fetch(source, record.revision, *WEIGHT_FILES))
    ):
        raise InputError(
            f"Cannot use {source} as an encoder: it needs config.json and {' or '.join(WEIGHT_FILES)}."
        )
    return weights
