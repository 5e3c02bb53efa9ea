/// What an optional holds, where that has been tested.
fn unwrapped<T>(optional: Option<T>) -> T {
    optional.expect("the optional is empty")
}
