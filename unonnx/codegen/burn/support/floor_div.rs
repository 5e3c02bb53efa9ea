/// Division that rounds down, whatever the signs.
fn floor_div(a: i64, b: i64) -> i64 {
    (a - floor_mod(a, b)) / b
}
