"""A model on the Hugging Face Hub. Only the user's own machine fetches one, never a server."""

import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from unonnx.errors import ConversionError, UsageError, refusal
from unonnx.processes.failures import fault_of_error
from unonnx.sources.choosing import the_model
from unonnx.sources.external_data import locations_in
from unonnx.sources.filenames import path_fault

SCHEME = "hf://"
# huggingface_hub's own parser is newer than the versions that transformers 4 allows.
_ADDRESS = re.compile(
    rf"{SCHEME}(?:(?P<kind>model|dataset|space)s/)?(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)


def download(address: str) -> Path:
    """The model's path in the Hub's cache, with its external data beside it."""
    try:
        # Imported late: it is slow to load, and a small install of the client may lack it.
        from huggingface_hub import hf_hub_download, list_repo_files
    except ImportError:
        raise UsageError(f"{SCHEME} needs a package: pip install huggingface_hub") from None

    if (parts := _ADDRESS.fullmatch(address)) is None:
        raise UsageError(f"Can't fetch {address}. Write {SCHEME}ORG/REPO[@REVISION][/PATH].")
    repo, kind, path = parts["repo"], parts["kind"], PurePosixPath(parts["path"] or "")
    revision = parts["revision"] and unquote(parts["revision"])
    try:
        if not path.suffix:
            names = list_repo_files(repo, repo_type=kind, revision=revision)
            below = [file for file in map(PurePosixPath, names) if path in file.parents]
            path = the_model(below, address)
        model = Path(hf_hub_download(repo, str(path), repo_type=kind, revision=revision))
        # The same commit as the model, even if the branch moves meanwhile.
        commit = model.parents[len(path.parts) - 1].name
        for location in sorted(locations_in(model)):
            data = PurePosixPath(location.decode(errors="replace").replace("\\", "/"))
            if fault := path_fault(data):
                raise refusal(f"The external data file {str(data)!r} {fault}.")
            hf_hub_download(repo, str(path.parent / data), repo_type=kind, revision=commit)
    except Exception as error:  # It passes on those of its HTTP and storage libraries.
        if isinstance(error, ConversionError) or fault_of_error(error):
            raise
        raise UsageError(f"Can't fetch {address}. {error}") from None
    return model
