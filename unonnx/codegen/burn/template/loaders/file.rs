/// Loads the weights from a burnpack file, such as `model.bpk`. Panics if that fails.
#[cfg(feature = "std")]
pub fn from_file(path: impl AsRef<std::path::Path>, device: &Device) -> Self {
    Self::try_from_file(path, device).expect("the weights can't be loaded")
}

/// Like `from_file`. The error names each tensor that is missing or has another shape.
#[cfg(feature = "std")]
pub fn try_from_file(
    path: impl AsRef<std::path::Path>,
    device: &Device,
) -> Result<Self, RecordError> {
    Self::try_from_record(ModuleRecord::load(path)?, device)
}
