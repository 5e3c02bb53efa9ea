"""The fields of the two forms. Their routes read the body, so FastAPI can't work these out."""

from typing import Any, Literal, get_args

from unonnx.app.webhooks.targets import MAX_URL_LENGTH
from unonnx.options import Options, Target

OptionalRole = Literal["data", "inputs", "functions"]

_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
_TARGET = {"type": "string", "enum": list(get_args(Target))}


def _list(items: dict[str, Any], description: str) -> dict[str, Any]:
    return {"type": "array", "items": items, "description": description, "example": []}


# Without an example, Swagger UI makes up a value for a field and sends it.
_OPTIONAL_FIELDS = {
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
RERUN_SCHEMA: dict[str, Any] = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "target": _TARGET,
        **_OPTIONAL_FIELDS,
        "drop": _list(
            {"type": "string", "enum": list(get_args(OptionalRole))},
            "The fields whose earlier files are left out, though no others are sent.",
        ),
    },
}
