extern "C" {
    fn tensor_mean(values: *const f64, count: usize) -> f64;
}

fn mean(values: &[f64]) -> f64 {
    // SAFETY: the function reads `count` values, and keeps no pointer to them.
    unsafe { tensor_mean(values.as_ptr(), values.len()) }
}

fn main() {
    println!("{}", mean(&[1.0, 2.0, 6.0]));
}
