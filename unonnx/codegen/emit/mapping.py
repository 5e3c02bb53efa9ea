"""Follow a printer's marks through the formatter, into a source map."""

from unonnx.codegen.emit.program import Sites
from unonnx.codegen.source.marks import Span, marked, marked_spans, unmarked
from unonnx.codegen.source.source_map import Probe, Region, SourceMap
from unonnx.codegen.source.tokens import Alignment, Language, Tokens

_DEFINITION = "definition "


def defined(name: str, owner: str = "") -> str:
    """The name of a class, a function or a field of `owner`, at the place that defines it."""
    return defined_as(name, f"{owner}.{name}" if owner else name)


def defined_as(text: str, name: str) -> str:
    """`text`, as the place that defines what the source map calls `name`."""
    return marked(f"{_DEFINITION}{name}", text)


def map_source(draft: str, text: str, sites: Sites, file: str, language: Language) -> SourceMap:
    """`text` is the marked `draft` as it is delivered."""
    old, new = Tokens(unmarked(draft), language), Tokens(text, language)
    alignment = Alignment(old, new)
    spans: dict[str, Span] = {
        label: new.characters(new.bracketed(*alignment.follow(*old.within(span))))
        for label, span in marked_spans(draft).items()
    }

    def regions(probes: dict[str, list[Probe]]) -> list[Region]:
        # A printer leaves out a statement that would do nothing.
        found = ((*spans[label], each) for label, each in probes.items() if label in spans)
        return [
            Region(start=start, stop=stop, line=new.line_of(start), probes=each)
            for start, stop, each in found
        ]

    return SourceMap(
        schema_version=1,
        file=file,
        language=language,
        definitions={
            label.removeprefix(_DEFINITION): new.line_of(start)
            for label, (start, _) in spans.items()
            if label.startswith(_DEFINITION)
        },
        expressions=regions(sites.expressions),
        checks=regions(sites.checks),
        text=text,
    )
