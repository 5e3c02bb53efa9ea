fn known_categories<const D: usize>(hits: Tensor<D, Bool>) -> Tensor<D, Bool> {
    let is_empty = hits.dims().contains(&0);
    let is_known = is_empty || hits.clone().any_dim(D - 1).all().into_scalar::<bool>();
    assert!(is_known, "an input has an unknown category");
    hits
}
