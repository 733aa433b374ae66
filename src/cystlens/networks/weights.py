"""The one place that uses the network: fetching an encoder's pretrained weights."""

from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

from cystlens.errors import InputError
from cystlens.networks.settings import EncoderRecord
from cystlens.progress import say

_FILE = "model.safetensors"


def download_weights(record: EncoderRecord) -> Path:
    repository = str(record.weights)
    if isinstance(cached := try_to_load_from_cache(repository, _FILE, revision=record.revision), str):
        return Path(cached)
    say(f"Downloading the weights {repository} (licence: {record.licence}), once.")
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return Path(hf_hub_download(repository, _FILE, revision=record.revision))
    except OSError as error:
        raise InputError(
            f"Cannot download the weights {repository} from huggingface.co. Connect to the internet for this one "
            "run, copy the Hugging Face cache from a computer that has them, or choose another --encoder."
        ) from error
