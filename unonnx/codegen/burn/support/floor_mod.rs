/// The remainder that has the sign of `b`.
fn floor_mod(a: i64, b: i64) -> i64 {
    (a % b + b) % b
}
