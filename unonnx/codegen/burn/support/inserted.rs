fn inserted<T>(mut items: Vec<T>, position: Option<usize>, item: T) -> Vec<T> {
    items.insert(position.unwrap_or(items.len()), item);
    items
}
