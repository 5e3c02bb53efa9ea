"""`--dump-graph`."""

from tests.codegen.harness import convert, model_of


def test_sizes_that_are_built_on_each_other_are_written_once(tmp_path):
    steps = (
        f"""a{n} = Slice(x{n}, zero, end, zero, three)  b{n} = Slice(x{n}, one, end, zero, two)
            x{n + 1} = Concat<axis=0>(a{n}, b{n})"""
        for n in range(14)
    )
    constants = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3}"
    text = f"(float[N] x0) => (x14) <{constants}, int64[1] end = {{999}}> {{ {' '.join(steps)} }}"
    folder = convert(model_of(text), tmp_path, "pytorch", dump_graph=True)
    dump = (folder / "graph.txt").read_text()
    assert len(dump) < 20_000
    assert "\nsize#0 = " in dump
