"""The stages, and every pass in its order."""

import gc
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import onnx

from unonnx.codegen.batching.freeing import free_batch
from unonnx.codegen.batching.guards import guard_fixed_sizes
from unonnx.codegen.bundle.summary import Generated, summarize
from unonnx.codegen.bundle.weights_map import untraceable_parameters
from unonnx.codegen.bundle.writing import write_bundle
from unonnx.codegen.burn.target import BURN
from unonnx.codegen.emit.build import build
from unonnx.codegen.emit.target import Target
from unonnx.codegen.frontend.classical.numbering import number_strings
from unonnx.codegen.frontend.limits import check_size
from unonnx.codegen.frontend.loading import all_nodes, load_model
from unonnx.codegen.frontend.metadata import metadata_of
from unonnx.codegen.frontend.model import import_model, translate_for
from unonnx.codegen.ir.graph import Block, Model, Unsupported
from unonnx.codegen.ir.text import graph_text
from unonnx.codegen.ir.verify import verify
from unonnx.codegen.passes import fusion, grids, heads, tidy
from unonnx.codegen.passes.aliasing import copy_shared_outputs
from unonnx.codegen.passes.attention_sizes import settle_attention_sizes
from unonnx.codegen.passes.caches import pack_caches
from unonnx.codegen.passes.control import prune_control
from unonnx.codegen.passes.decoders.recognition import recognize
from unonnx.codegen.passes.decoders.shortcuts import add_shortcuts
from unonnx.codegen.passes.empty_axes import allow_empty_axes
from unonnx.codegen.passes.forests import scope_forests
from unonnx.codegen.passes.functions import name_functions
from unonnx.codegen.passes.fused_scopes import scope_fused_attention
from unonnx.codegen.passes.gradients import carry_gradients
from unonnx.codegen.passes.half_precision import widen_overflowing_chains
from unonnx.codegen.passes.legalize import legalize
from unonnx.codegen.passes.lengths import settle_lengths
from unonnx.codegen.passes.liveness import drop_dead
from unonnx.codegen.passes.merging import merge_branches
from unonnx.codegen.passes.phase import settle_half_turns
from unonnx.codegen.passes.quantized_weights import hold_quantized_weights
from unonnx.codegen.passes.repeats import merge_repeats
from unonnx.codegen.passes.rewriting import first_match, rewrite
from unonnx.codegen.passes.spelling import respell
from unonnx.codegen.passes.stacks import stack_layers
from unonnx.codegen.passes.widening import widen_queries
from unonnx.codegen.pytorch.target import PYTORCH
from unonnx.codegen.source.source_map import SourceMap
from unonnx.codegen.structure.discovery import discover
from unonnx.codegen.structure.modules import dissolve_twins, outline
from unonnx.codegen.structure.ordering import order_for_reading
from unonnx.codegen.structure.ownership import assign_weights
from unonnx.codegen.structure.paths import follow_paths, restore_layouts, strip_prefix
from unonnx.codegen.structure.quantized_layers import gather_quantized_layers, wrap_quantized
from unonnx.codegen.structure.reuse import drop_call_numbers, number_passes
from unonnx.codegen.structure.roles import find_roles
from unonnx.codegen.structure.scoping import bare_blocks, settle_scopes
from unonnx.codegen.structure.sublayers import layer_titles
from unonnx.codegen.structure.tree import Tree
from unonnx.codegen.structure.unfolding import unfold_parameters
from unonnx.codegen.structure.usage import find_usage
from unonnx.codegen.structure.weights import trainable_weights
from unonnx.errors import Blocker, ConversionError, refusal
from unonnx.options import Options
from unonnx.options import Target as TargetName

TARGETS = {target.name: target for target in (PYTORCH, BURN)}
_MAX_ROUNDS = 10


def generate(
    model: Path,
    out: Path,
    target_name: TargetName,
    options: Options,
    without_fusions: Collection[str] = (),
    *,
    is_checked: bool = False,
) -> Generated:
    """Write a bundle, but for its report, into the folder `out`, or raise `ConversionError`."""
    proto, target = load_model(model), TARGETS[target_name]
    with _refusing(), _without_collection():
        graph = lower(proto, model.parent, target, options, without_fusions, is_checked)
        if options.dump_graph:
            (out / "graph.txt").write_text(graph_text(graph), "utf-8", newline="\n")
        program = build(recover(graph, options), target, options)
        if is_checked:
            lost = untraceable_parameters(program)
            assert not lost, f"these parameters can't go back into the file: {lost}"
        source = target.print(program)
        digests = write_bundle(program, source, target, out)
        operators = (node.op_type for node in all_nodes(proto.graph))
        return summarize(program, source, operators, digests)


def source_map_of(
    model: Path, target_name: TargetName, options: Options, without_fusions: Collection[str] = ()
) -> SourceMap:
    """The map that `generate` would write, for a bundle that has none of its own."""
    target = TARGETS[target_name]
    with _refusing(), _without_collection():
        graph = lower(load_model(model), model.parent, target, options, without_fusions)
        return target.print(build(recover(graph, options), target, options)).map


def blockers(model: Path, target_name: TargetName) -> list[Blocker]:
    """Why the model can't be converted for a target. Empty if it can."""
    try:
        with _refusing():
            lower(load_model(model), model.parent, TARGETS[target_name], Options())
    except ConversionError as error:
        return error.blockers
    return []


def lower(
    proto: onnx.ModelProto,
    folder: Path,
    target: Target,
    options: Options,
    without_fusions: Collection[str] = (),
    is_checked: bool = False,
) -> Model:
    """The core graph, in operators that the target can print.

    `is_checked` is for tests: it verifies the graph after each pass, and that the simplifier ends.
    """
    check_size(proto)
    numbered = number_strings(proto)
    proto = numbered.model
    model = import_model(proto, folder, options)
    model.metadata, model.vocabulary = metadata_of(proto), numbered.vocabulary

    def run(step: Callable[[Block], bool | None]) -> bool:
        changed = step(model.body)
        if is_checked:
            verify(model)
        return bool(changed)

    # First, since rules ask whether a value has other readers, and dead ones would count.
    run(prune_control)
    # Before anything compares sizes, as the two branches of a merged decoder are.
    run(settle_lengths)
    # Before the rules too, which then meet the graph as a dynamic export would have it.
    declared = model.body.inputs
    free_batch(model, is_wanted=not options.fixed_batch)
    guard_fixed_sizes(model, declared, partial(translate_for, proto, folder, options))
    run(drop_dead)
    if options.simplify:
        # Before the rules, so that the nodes which they make inherit the scope.
        run(scope_fused_attention)
        has_settled = _simplify(run, without_fusions)
        # On fused attention, and before merging, since it makes layers and branches alike.
        run(settle_attention_sizes)
        # Branches are compared in their plainest form, and what they shared can then be fused.
        if run(merge_branches):
            run(drop_dead)
            has_settled = _simplify(run, without_fusions)
        assert has_settled or not is_checked, "the simplifier hasn't settled"
        # It knows an angle by its simplified form, and its result must not be simplified away.
        run(settle_half_turns)
    # After the rules, which fold too. A parameter must be one that can go back into the file.
    run(unfold_parameters)
    # On what fusion has left, since a recovered norm or attention widens by itself.
    run(widen_overflowing_chains)
    # After merging, which pairs layers by the tensors that they share.
    run(hold_quantized_weights)
    # After fusion, which knows quantised layers by their integers.
    run(carry_gradients)
    # Before each of them gets a branch of its own for an empty sequence.
    run(partial(stack_layers, is_printable=target.can_print))
    # Both need every size as well known as it will get, and their results must not be fused.
    run(widen_queries)
    run(partial(allow_empty_axes, own_rule=target.emitters.guard))
    # Scopes are settled on whole layers: after fusion, and before a target takes any apart.
    # A second call gets its module's name back first, so that the others see one module.
    run(drop_call_numbers)
    run(gather_quantized_layers)
    run(restore_layouts)
    bare = bare_blocks(model.body)
    follow_paths(model)
    run(partial(settle_scopes, bare=bare))
    # After that, or each forest would draw in the steps that follow it.
    run(scope_forests)
    if options.strip_prefix:
        strip_prefix(model, options.strip_prefix)
    run(number_passes)
    if options.simplify:
        # No rule knows these forms, and a function goes into the module that its result has.
        run(respell)
        run(name_functions)
    # On the named functions, and while the layers still read their caches straight from inputs.
    model.decoder = recognize(model)
    run(lambda body: add_shortcuts(model))
    if options.simplify:
        run(pack_caches)
    run(partial(legalize, lower=target.lower, is_printable=target.can_print, target=target.name))
    # Decompositions make every result of an operator, wanted or not.
    run(prune_control)
    # On the operators as they will be printed.
    run(target.settle_dtypes)
    if target.has_views:
        # Last, since any rewrite may leave an output that is only a view.
        run(copy_shared_outputs)
    return model


def _simplify(
    run: Callable[[Callable[[Block], bool | None]], bool], without_fusions: Collection[str]
) -> bool:
    """Returns whether it came to an end. If not, the graph is still right."""
    # Tidying goes first, so that fusions need to know only one spelling.
    rules = first_match(tidy.RULES, grids.RULES, heads.RULES), fusion.fuse(without_fusions)
    for _ in range(_MAX_ROUNDS):
        # Patterns tell operands apart by identity, so equal work must be one node.
        run(merge_repeats)
        changed = False
        for rule in rules:
            if run(partial(rewrite, rule=rule)):
                run(drop_dead)
                changed = True
        if not changed:
            return True
    return False


def recover(model: Model, options: Options) -> Tree:
    """Cut the model's body into modules, and say who holds each weight."""
    # These follow values through the whole graph, which is flat only until it is cut.
    roles, trainable = find_roles(model), trainable_weights(model.body)
    titles = layer_titles(model.body)
    usage = find_usage(model, trainable)
    root = outline(model.body)
    # Before discovery too, so that a cut finds each chain in one piece.
    order_for_reading(root)
    if options.partition:
        discover(root)
        order_for_reading(root)
    dissolve_twins(root)
    wrap_quantized(root)
    # Last, since a new module changes who can reach a weight, and the first reader may lend it.
    ownership = assign_weights(root, trainable, titles)
    return Tree(model, root, ownership, trainable, roles, usage)


@contextmanager
def _refusing() -> Iterator[None]:
    """For faults that any pass may meet. A tensor's data is checked only when it is read."""
    try:
        yield
    except Unsupported as error:
        raise refusal(f"The model is damaged: {error}.") from error
    except RecursionError as error:
        raise refusal("The model's sizes or blocks are nested too deeply to follow.") from error


@contextmanager
def _without_collection() -> Iterator[None]:
    """The graph lives to the end, so the cycle collector would only walk it again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
