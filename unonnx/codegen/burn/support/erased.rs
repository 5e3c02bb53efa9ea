fn erased<T>(mut items: Vec<T>, position: usize) -> Vec<T> {
    items.remove(position);
    items
}
