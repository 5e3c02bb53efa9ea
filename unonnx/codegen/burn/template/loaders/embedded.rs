/// Loads the weights that are compiled into the program. Panics if that fails.
pub fn from_embedded(device: &Device) -> Self {
    Self::try_from_embedded(device).expect("the weights can't be loaded")
}

/// Like `from_embedded`. The error names each tensor that is missing or has another shape.
pub fn try_from_embedded(device: &Device) -> Result<Self, RecordError> {
    // Tensors are used where they lie, so the file's alignment has to hold in memory.
    #[repr(C, align(256))]
    struct Aligned<T: ?Sized>(T);
    static WEIGHTS: &Aligned<[u8]> = &Aligned(*include_bytes!("$weights"));
    let shared = bytes::Bytes::from_static(&WEIGHTS.0);
    Self::try_from_bytes(Bytes::from_shared(shared, AllocationProperty::Other), device)
}
