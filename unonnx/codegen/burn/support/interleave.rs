/// The first item of each list, then the second of each, and so on.
fn interleave<const N: usize, T: Clone>(lists: [Vec<T>; N]) -> Vec<T> {
    (0..lists[0].len()).flat_map(|at| lists.iter().map(move |list| list[at].clone())).collect()
}
