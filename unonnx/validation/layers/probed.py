"""A bundle's source with probes in it, and which ONNX values their records stand for."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from unonnx import codegen
from unonnx.codegen.source.source_map import SOURCE_MAP_FILE, Probe, SourceMap
from unonnx.errors import ConversionError
from unonnx.report import Place, Report
from unonnx.validation.layers.alignment import EditedSource, Site, with_probes
from unonnx.validation.layers.journal import Journal, Recorded

_NO_MAP = f"The bundle's {SOURCE_MAP_FILE} is missing or damaged"
_ONE_LAYER = "so the source can't be probed and counts as one layer."


@dataclass(eq=False)
class Sighting:
    """One result of one pass through a probe."""

    tensor: Recorded
    mark: int
    pass_number: int
    pass_count: int
    passes: list["Sighting"]
    """This result in every pass, this one included."""
    is_taken: bool = False

    def trade_for(self, fits: Callable[[Recorded], bool]) -> None:
        """Swap records with another pass, if its record fits and this one's doesn't.

        Independent instances of a class may run in another order than the compiler lists them in.
        """
        others = [other for other in self.passes if not other.is_taken]
        if not others or fits(self.tensor):
            return
        if other := next((other for other in others if fits(other.tensor)), None):
            self.tensor, other.tensor = other.tensor, self.tensor
            self.pass_number, other.pass_number = other.pass_number, self.pass_number


class ProbedSource:
    """`text` is None if the source can't be probed. `notes` says which probes are lost, and why."""

    def __init__(self, model: Path, bundle: Path, report: Report) -> None:
        self.notes: list[str] = []
        self.text: str | None = None
        self._file = report.options.source_file(report.target)
        self._probes: list[list[Probe]] = []
        self._sites: list[Site] = []
        self._checks: dict[int, Probe] = {}
        delivered = ""
        try:
            delivered = (bundle / self._file).read_text(encoding="utf-8-sig")
            self._follow(*_source_map(model, bundle, report), delivered)
        except (ConversionError, OSError, UnicodeDecodeError) as error:
            # Someone else's code, which can be judged by its outputs alone.
            cause = _NO_MAP if isinstance(error, ConversionError) else f"{self._file} can't be read"
            self.notes.append(f"{cause}, {_ONE_LAYER}")
        # The model's own `forward` is the last in the file.
        forwards = [found.start() for found in re.finditer(r"\b(def|fn) forward\b", delivered)]
        self._forward_line = delivered.count("\n", 0, forwards[-1] if forwards else 0) + 1
        self._marks = {
            name: (mark, number, probe)
            for mark, probes in enumerate(self._probes)
            for number, probe in enumerate(probes, 1)
            for name in probe.values
        }

    def _follow(self, source_map: SourceMap, is_stored: bool, delivered: str) -> None:
        source = EditedSource(source_map, delivered)
        cause = (
            f"{self._file} has been edited"
            if is_stored
            else f"{_NO_MAP}, and {self._file} differs from what unonnx writes now"
        )
        if not source.is_recognised:
            self.notes.append(f"{cause}. Too little of it is recognised, {_ONE_LAYER}")
            return
        self._probes = [region.probes for region in source_map.expressions]
        self._sites = source.sites()
        self._checks = {source.line_of(check): check.probes[0] for check in source_map.checks}
        lost = [site.line for site in self._sites if not site.span]
        if len(lost) < len(self._sites):
            self.text = with_probes(delivered, self._sites, source_map.language)
        if lost:
            self.notes.append(
                f"{cause}, so {len(lost)} of its {len(self._sites)} expressions can't be probed, "
                f"from line {min(lost)} on. Each is judged with the layer that follows it."
            )

    def sightings(self, journal: Journal) -> dict[str, deque[tuple[Sighting, Probe]]]:
        """For each ONNX name, the records that may hold its value, oldest first."""
        found: dict[str, deque[tuple[Sighting, Probe]]] = defaultdict(deque)
        totals = Counter(mark for mark, _ in journal.calls)
        passes: Counter[int] = Counter()
        alike: dict[tuple[int, int], list[Sighting]] = defaultdict(list)
        for mark, results in journal.calls:
            passes[mark] += 1
            probes = self._probes[mark]
            if not any(probe.is_conditional for probe in probes):
                probes = probes[passes[mark] - 1 : passes[mark]]
            elif not all(any(probe.values) for probe in probes):
                continue  # Neither a count nor a name can tell which instance this was.
            for position, tensor in enumerate(results):
                if tensor is not None:
                    sighting = Sighting(
                        tensor, mark, passes[mark], totals[mark], alike[mark, position]
                    )
                    sighting.passes.append(sighting)
                    for probe in probes:
                        for name in filter(None, probe.values[position : position + 1]):
                            found[name].append((sighting, probe))
        return found

    def place(self, probe: Probe, mark: int, pass_number: int, pass_count: int) -> Place:
        return Place(
            node=probe.node,
            operator=probe.operator,
            module=probe.module,
            file=self._file,
            line=self._sites[mark].line,
            pass_number=pass_number,
            pass_count=pass_count,
        )

    def place_of_value(self, name: str, node: str, operator: str) -> Place:
        """Where a value is computed, as nearly as is known without a record of it."""
        if name not in self._marks:
            return Place(node=node, operator=operator, file=self._file, line=self._forward_line)
        mark, number, probe = self._marks[name]
        return self.place(probe, mark, number, len(self._probes[mark]))

    def place_at(self, line: int) -> Place:
        """For an error that the bundle raises: the check on that line, or the next expression."""
        later = [(site.line, mark) for mark, site in enumerate(self._sites) if site.line >= line]
        probe = self._checks.get(line) or (self._probes[min(later)[1]][0] if later else None)
        if probe is None:
            return Place(node="", operator="", file=self._file, line=line)
        node, operator, module = probe.node, probe.operator, probe.module
        return Place(node=node, operator=operator, module=module, file=self._file, line=line)

    def was_edited_away(self, name: str) -> bool:
        return name in self._marks and self._sites[self._marks[name][0]].span is None

    def crash_site(self, journal: Journal) -> tuple[Place, Probe] | None:
        if (mark := journal.unfinished) is None:
            return None
        done = sum(passed == mark for passed, _ in journal.calls)
        probe = self._probes[mark][done % len(self._probes[mark])]
        return self.place(probe, mark, done + 1, max(done + 1, len(self._probes[mark]))), probe


def _source_map(model: Path, bundle: Path, report: Report) -> tuple[SourceMap, bool]:
    """The bundle's own map, or else that of today's source for the model, and which it is."""
    with suppress(OSError, ValueError):
        stored = SourceMap.read(bundle)
        if stored.file == report.options.source_file(report.target):
            return stored, True
    fusions = report.disabled_fusions
    return codegen.source_map_of(model, report.target, report.options, fusions), False
