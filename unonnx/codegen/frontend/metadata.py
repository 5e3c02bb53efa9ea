"""What a file says about itself: class names, a sample rate, a licence."""

import onnx

from unonnx.codegen.ir.graph import Metadata


def metadata_of(proto: onnx.ModelProto) -> Metadata:
    return Metadata(
        producer_name=_text(proto.producer_name),
        producer_version=_text(proto.producer_version),
        domain=_text(proto.domain),
        model_version=proto.model_version,
        doc_string=_text(proto.doc_string),
        graph_name=_text(proto.graph.name),
        graph_doc_string=_text(proto.graph.doc_string),
        metadata_props={_text(entry.key): _text(entry.value) for entry in proto.metadata_props},
    )


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that isn't UTF-8."""
    return field.decode(errors="backslashreplace") if isinstance(field, bytes) else field
