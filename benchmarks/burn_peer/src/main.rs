//! Converts with burn-onnx's defaults, optimised as `cargo install` would: `contest MODEL OUT`.

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    burn_onnx::ModelGen::new().input(&arguments[1]).out_dir(&arguments[2]).run_from_cli();
}
