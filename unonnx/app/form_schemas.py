"""The fields of the forms. Their routes read the body, so FastAPI can't work these out."""

from typing import Any, Literal, get_args

from unonnx.app.webhooks.targets import MAX_URL_LENGTH
from unonnx.options import GENERATION_OPTIONS, Options, Target

OptionalRole = Literal["data", "inputs", "functions"]

_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
_TARGET = {"type": "string", "enum": list(get_args(Target))}


def _list(items: dict[str, Any], description: str) -> dict[str, Any]:
    return {"type": "array", "items": items, "description": description, "example": []}


# Without an example, Swagger UI makes up a value for a field and sends it.
_OPTIONAL_FIELDS: dict[str, dict[str, Any]] = {
    "data": _list(_FILE, "External data files, each named as the model names it."),
    "inputs": _list(_FILE, "Inputs to validate with: `.npz`, `.safetensors`, `.npy` or `.pb`."),
    "functions": _list(
        _FILE, "ONNX functions that define custom operators: `.onnx`, `.onnxtxt` or `.onnxtext`."
    ),
    "options": Options.model_json_schema() | {"example": {}},
    "webhook": {
        "type": "string",
        "maxLength": MAX_URL_LENGTH,
        "description": "A URL that gets a signed POST when the conversion ends.",
        "example": "",
    },
}
_MODEL = "An `.onnx`, `.onnx.gz` or `.ort` file, or a zip or tar of one with its external data."

FORM_SCHEMA: dict[str, Any] = {
    "type": "object",
    "required": ["model"],
    "additionalProperties": False,
    "properties": {
        "model": _FILE | {"description": _MODEL},
        "target": _TARGET | {"default": "pytorch"},
        **_OPTIONAL_FIELDS,
    },
}
_DROP = _list(
    {"type": "string", "enum": list(get_args(OptionalRole))},
    "The fields whose earlier files are left out, though no others are sent.",
)
_ALL_OPTIONS = _OPTIONAL_FIELDS["options"]["properties"]
_VALIDATION_OPTIONS = {k: v for k, v in _ALL_OPTIONS.items() if k not in GENERATION_OPTIONS}

UPDATE_SCHEMA: dict[str, Any] = {
    "type": "object",
    "required": ["weights"],
    "additionalProperties": False,
    "properties": {
        "weights": _FILE | {"description": "A `.safetensors` or `.bpk` with the bundle's keys."},
        "name": {
            "type": "string",
            "description": "For the new file, ending in `.onnx`. By default the original's.",
            "example": "",
        },
        "inputs": _OPTIONAL_FIELDS["inputs"],
        "functions": _OPTIONAL_FIELDS["functions"],
        "options": _OPTIONAL_FIELDS["options"] | {"properties": _VALIDATION_OPTIONS},
        "webhook": _OPTIONAL_FIELDS["webhook"],
        "drop": _DROP,
    },
}
RERUN_SCHEMA: dict[str, Any] = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "target": _TARGET,
        **_OPTIONAL_FIELDS,
        "weights": _FILE | {"description": "For an update only: other weights."},
        "drop": _DROP,
    },
}
