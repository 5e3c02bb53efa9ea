"""Every way of loading a Burn bundle's weights, run in Rust by one program."""

import subprocess

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.codegen.harness import burn, convert, model_of
from tests.codegen.harness.bundles import SOURCES

pytestmark = pytest.mark.xdist_group("burn_loading")

WIDTH = 512
WEIGHT = np.random.default_rng(0).normal(0, 1, (WIDTH, WIDTH)).astype(np.float32)
DTYPES = [np.bool_, bfloat16, np.float16, np.float32, np.float64]
DTYPES += [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
BUNDLES = {
    "file": {},
    "embedded": {"load_strategy": "embedded"},
    "in_memory": {"load_strategy": "bytes"},
    "none": {"load_strategy": "none"},
    "half": {"precision": "half"},
    "half_none": {"precision": "half", "load_strategy": "none"},
}
_MAIN = """
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use burn::module::Module;
use burn::tensor::{Bytes, Device, Tensor};

pub mod single_file {
    include!("single_file/burn/model.rs");
}
pub mod single_embedded {
    include!("single_embedded/burn/model.rs");
}

struct Counting;
static ALLOCATED: AtomicUsize = AtomicUsize::new(0);
#[global_allocator]
static ALLOCATOR: Counting = Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        unsafe { System.alloc(layout) }
    }
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn read(bundle: &str) -> Bytes {
    Bytes::from_bytes_vec(std::fs::read(format!("{bundle}/burn/model.bpk")).unwrap())
}

fn main() {
    let device = &Device::flex();
    macro_rules! show {
        ($name:literal, $model:expr) => {
            let y = $model.forward(Tensor::<2>::ones([1, 512], device));
            println!("{} {:?} {}", $name, y.dtype(), y.sum().into_scalar::<f64>());
        };
    }
    show!("from_file", file::Model::from_file("file/burn/model.bpk", device));
    show!("from_bytes", file::Model::from_bytes(read("file"), device));
    show!("file_default", file::Model::default());
    show!("from_embedded", embedded::Model::from_embedded(device));
    show!("embedded_default", embedded::Model::default());
    show!("embedded_from_bytes", embedded::Model::from_bytes(read("file"), device));
    show!("bytes", in_memory::Model::from_bytes(read("in_memory"), device));
    show!("none", none::Model::new(device).load_file("none/burn/model.bpk"));
    show!("single_file", single_file::Model::default());
    show!("single_embedded", single_embedded::Model::default());
    show!("half", half::Model::from_file("half/burn/model.bpk", device));
    show!("half_none", half_none::Model::new(device).load_file("half/burn/model.bpk").widened());

    let before = ALLOCATED.load(Relaxed);
    let model = embedded::Model::from_embedded(device);
    println!("allocated {}", ALLOCATED.load(Relaxed) - before);
    drop(model);

    let fault = |name, result: Result<file::Model, _>| println!("{name} {}", result.unwrap_err());
    fault("no_file", file::Model::try_from_file("nowhere.bpk", device));
    fault("missing", file::Model::try_from_bytes(read("types"), device));
    fault("misshapen", file::Model::try_from_file("narrow/burn/model.bpk", device));
    fault("junk", file::Model::try_from_bytes(Bytes::from_bytes_vec(vec![7; 99]), device));

    let tables = types::Model::from_file("types/burn/model.bpk", device).forward();
    TABLES
}
"""


def dense(weight):
    text = f"(float[N,{WIDTH}] x) => (y) {{ y = MatMul(x, w) }}"
    return model_of(text, weights={"w": weight})


def table(dtype):
    """Longer than what is written into the source, and with the type's extremes."""
    values = np.arange(12).astype(dtype)
    if values.dtype.kind in "iu":
        values[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return values


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loading")
    for name, options in BUNDLES.items():
        convert(dense(WEIGHT), folder / name, "burn", **options)
    for name, strategy in (("single_file", "file"), ("single_embedded", "embedded")):
        convert(dense(WEIGHT), folder / name, "burn", single_file=True, load_strategy=strategy)
    convert(dense(WEIGHT[:, :5]), folder / "narrow", "burn")
    numbers = range(len(DTYPES))
    outputs = ", ".join(f"y{at}" for at in numbers)
    nodes = " ".join(f"y{at} = Identity(t{at})" for at in numbers)
    weights = {f"t{at}": table(dtype) for at, dtype in enumerate(DTYPES)}
    convert(model_of(f"() => ({outputs}) {{ {nodes} }}", weights=weights), folder / "types", "burn")
    return folder


@pytest.fixture(scope="module")
def printed(folder):
    modules = (f'#[path = "{n}/burn/src/lib.rs"]\npub mod {n};\n' for n in (*BUNDLES, "types"))
    tables = (
        f'println!("table{at} {{:?}}", tables.{at}.into_data().as_bytes());'
        for at in range(len(DTYPES))
    )
    (folder / "main.rs").write_text("".join(modules) + _MAIN.replace("TABLES", "\n".join(tables)))
    faults = burn.compile_program(folder / "main.rs", manifest_dir=folder / "file" / "burn")
    assert not faults, "".join(fault["rendered"] for fault in faults)
    done = subprocess.run([folder / "main"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(line.split(" ", 1) for line in done.stdout.splitlines())


@pytest.mark.parametrize(
    "way",
    [
        *("from_file", "from_bytes", "file_default", "from_embedded", "embedded_default"),
        *("embedded_from_bytes", "bytes", "none", "single_file", "single_embedded"),
        *("half", "half_none"),
    ],
)
def test_each_way_loads_the_weights(printed, way):
    exact, rounded = (WEIGHT.astype(t).sum(dtype=float) for t in (np.float32, np.float16))
    assert abs(exact - rounded) > 0.02
    dtype, total = printed[way].split()
    assert dtype == "F32"
    assert float(total) == pytest.approx(rounded if "half" in way else exact, abs=0.005)


def test_embedded_weights_are_not_copied(printed):
    assert int(printed["allocated"]) < WEIGHT.nbytes / 20


def test_errors_name_their_cause(printed):
    assert "nowhere.bpk" in printed["no_file"]
    assert 'Missing tensors: ["linear.weight"]' in printed["missing"]
    assert "linear.weight: shape mismatch" in printed["misshapen"]
    assert "magic" in printed["junk"].lower()


@pytest.mark.parametrize("at", range(len(DTYPES)), ids=[np.dtype(t).name for t in DTYPES])
def test_burn_reads_every_dtype(printed, folder, at):
    assert f"t{at}: Param<" in (folder / "types" / "burn" / SOURCES["burn"]).read_text()
    assert printed[f"table{at}"] == str(list(table(DTYPES[at]).tobytes()))


@pytest.mark.parametrize(
    ("bundle", "constructors"),
    [
        ("file", {"from_file", "from_bytes", "default"}),
        ("embedded", {"from_embedded", "from_bytes", "default"}),
        ("in_memory", {"from_bytes"}),
        ("none", set()),
    ],
)
def test_a_strategy_has_only_its_own_constructors(folder, bundle, constructors):
    source = (folder / bundle / "burn" / SOURCES["burn"]).read_text()
    known = ("from_file", "from_bytes", "from_embedded", "default")
    assert {name for name in known if f"fn {name}(" in source} == constructors
