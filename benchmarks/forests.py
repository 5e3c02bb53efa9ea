"""Forward time and memory of generated forests, beside onnxruntime."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

import unonnx
from benchmarks import contest
from benchmarks.burn_forward import crate_contender
from benchmarks.measure import Table, Workspace, median_ratio, run_process

_ROWS, _FEATURES = 10_000, 30
_CONTENDERS = ("onnxruntime", "PyTorch", "Burn")


class _Forest(NamedTuple):
    title: str
    trees: int
    depth: int
    # At most so many nodes of a level are branches.
    breadth: int
    targets: int = 1


_STUMP = _Forest("One branch", 1, 1, 1)
_FORESTS = (
    _Forest("500 trees of depth 8", 500, 8, 128),
    _Forest("The same, with 10 targets", 500, 8, 128, 10),
    _Forest("100 narrow trees of depth 40", 100, 40, 32),
)


def run(workspace: Workspace) -> list[Table]:
    ratios = (f"{name} over onnxruntime" for name in _CONTENDERS[1:])
    times = Table(f"Forests on {_ROWS:,} rows", ("Forest", *_CONTENDERS, *ratios))
    title = "Their peak memory, beyond that with one branch"
    memory = Table(title, ("Forest", "Nodes", "Weights file", *_CONTENDERS))
    _write(_STUMP, folder := workspace.scratch("stump"))
    floors = _peak_bytes(folder, _commands(workspace, folder))
    for number, forest in enumerate(_FORESTS):
        folder = workspace.scratch(f"forest_{number}")
        nodes = _write(forest, folder)
        commands = _commands(workspace, folder)
        seconds, faults = contest.hold(folder, commands, workspace.rounds)
        if faults:
            raise RuntimeError(f"{forest.title} can't be timed: {faults}")
        row = [f"{median(seconds[name]) * 1e3:.0f} ms" for name in _CONTENDERS]
        row += (f"{median_ratio(seconds[n], seconds['onnxruntime']):.2f}" for n in _CONTENDERS[1:])
        times.rows.append([forest.title, *row])
        sizes = [(folder / "bundle" / "weights.safetensors").stat().st_size]
        sizes += np.subtract(_peak_bytes(folder, commands), floors).tolist()
        memory.rows.append([forest.title, f"{nodes:,}", *(f"{n / 1e6:.0f} MB" for n in sizes)])
    return [times, memory]


def _peak_bytes(folder: Path, commands: Mapping[str, contest.Command]) -> list[int]:
    files = contest.write_inputs(folder, folder), folder / "outputs"
    return [run_process([*commands[name], *files]).peak_bytes for name in _CONTENDERS]


def _commands(workspace: Workspace, folder: Path) -> Mapping[str, contest.Command]:
    model, script = folder / "model.onnx", Path(__file__).with_name("torch_contender.py")
    unonnx.generate(model, folder / "bundle", force=True)
    rest = "cpu", json.dumps(["x"])
    return {
        "onnxruntime": [sys.executable, script, "onnxruntime", model, *rest],
        "PyTorch": [sys.executable, script, "unonnx", folder / "bundle", *rest],
        "Burn": [crate_contender(workspace, folder)],
    }


def _write(forest: _Forest, folder: Path) -> int:
    """Random trees of one shape, and normal inputs. Returns the number of nodes."""
    random = np.random.default_rng(0)
    first_children: list[int] = []
    level = 1
    for depth in range(forest.depth + 1):
        branches = min(level, forest.breadth) if depth < forest.depth else 0
        start = len(first_children) + level
        first_children += [*range(start, start + 2 * branches, 2), *[0] * (level - branches)]
        level = 2 * branches
    children = np.tile(first_children, forest.trees)
    trees, nodes = np.divmod(np.arange(len(children)), len(first_children))
    leaves = np.flatnonzero(children == 0).repeat(forest.targets)
    attributes = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_modes": np.where(children, "BRANCH_LEQ", "LEAF"),
        "nodes_featureids": random.integers(_FEATURES, size=len(nodes)),
        "nodes_values": random.normal(0, 0.5, len(nodes)),
        "nodes_truenodeids": children,
        "nodes_falsenodeids": children + 1,
        "target_treeids": trees[leaves],
        "target_nodeids": nodes[leaves],
        "target_ids": np.arange(len(leaves)) % forest.targets,
        "target_weights": random.normal(size=len(leaves)),
        "n_targets": np.array(forest.targets),
    }
    node = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml")
    node.attribute.extend(helper.make_attribute(k, v.tolist()) for k, v in attributes.items())
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", _FEATURES])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["rows", forest.targets])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph([node], "forest", [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
    np.savez(folder / "inputs.npz", x=random.normal(size=(_ROWS, _FEATURES)).astype(np.float32))
    return len(nodes)
