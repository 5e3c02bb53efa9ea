/// Loads the weights from the bytes of a burnpack file. Panics if that fails.
pub fn from_bytes(bytes: Bytes, device: &Device) -> Self {
    Self::try_from_bytes(bytes, device).expect("the weights can't be loaded")
}

/// Like `from_bytes`. The error names each tensor that is missing or has another shape.
pub fn try_from_bytes(bytes: Bytes, device: &Device) -> Result<Self, RecordError> {
    Self::try_from_record(ModuleRecord::from_bytes(bytes)?, device)
}

// Not generic, so that Burn's loader is compiled here once, and not with each caller.
fn try_from_record(record: ModuleRecord, device: &Device) -> Result<Self, RecordError> {
    Self::new(device).try_load_record(record)$finish
}
