fn item_at<T: Clone>(items: &[T], position: usize) -> T {
    items[position].clone()
}
