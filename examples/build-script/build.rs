//! Converts `model.onnx` whenever it changes. `unonnx` has to be on PATH.

use std::path::PathBuf;
use std::process::Command;

fn main() {
    // Add a line for each external data file.
    println!("cargo::rerun-if-changed=model.onnx");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").unwrap()).join("model");
    let status = Command::new("unonnx")
        .args(["convert", "model.onnx", "--target", "burn", "--single-file", "--kernels"])
        .args(["--load-strategy", "embedded", "--no-validate", "--force", "--out"])
        .arg(out)
        .status()
        .expect("unonnx isn't on PATH");
    assert!(status.success(), "unonnx couldn't convert model.onnx");
}
