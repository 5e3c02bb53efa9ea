/// Each sample's first `starts` rows of `past`, then `new`, in a cache of `size` rows.
fn write_cache(
    past: Tensor<4>,
    new: Tensor<4>,
    starts: Tensor<4, Int>,
    size: usize,
    decoding: bool,
) -> Tensor<4> {
    let device = new.device();
    let rows = |count: usize| {
        reshape_exactly(Tensor::arange(0..count as i64, (&device, DType::I64)), [1, 1, count, 1])
    };
    let cache = if decoding {
        Tensor::cat(vec![past, new.clone()], 2)
    } else {
        let added = size - past.dims()[2];
        let padded = past.pad([(0, added), (0, 0)], PadMode::Constant(0.0));
        padded.mask_fill(rows(size).greater_equal(starts.clone()), 0.0)
    };
    let places = (starts + rows(new.dims()[2])).expand(new.shape());
    cache.scatter(2, places, new, IndexingUpdateOp::Assign)
}
