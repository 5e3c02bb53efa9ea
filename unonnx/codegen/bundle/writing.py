"""Put a printed program into a folder."""

import json
from dataclasses import asdict
from pathlib import Path

from unonnx.codegen.bundle.drawing import draw
from unonnx.codegen.bundle.graph_file import GRAPH_FILE, graph_json
from unonnx.codegen.bundle.weights import write_hashed
from unonnx.codegen.bundle.weights_map import WEIGHTS_MAP_FILE, weights_map
from unonnx.codegen.emit.program import Program
from unonnx.codegen.emit.target import Source, Target


def write_bundle(program: Program, source: Source, target: Target, out: Path) -> dict[str, str]:
    """Returns the SHA-256 of the weights by their file's name, to save reading them again."""
    texts = {source.map.file: source.map.text, WEIGHTS_MAP_FILE: weights_map(program)}
    texts["metadata.json"] = json.dumps(asdict(program.tree.model.metadata), indent=2) + "\n"
    texts[GRAPH_FILE] = graph_json(draw(program, source.map), source.map.file)
    for name, text in target.files(program).items():
        is_code = Path(name).suffix == Path(source.map.file).suffix
        texts[name] = target.format(text).text if is_code else text
    for name, text in texts.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text(text, "utf-8", newline="\n")
    source.map.write(out)
    digest = write_hashed(out / target.weights_file, target.encode_weights(program.tensors))
    return {target.weights_file: digest}
