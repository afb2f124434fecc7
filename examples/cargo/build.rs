use std::process::Command;

fn main() {
    // torchlink compiles the files that it is given, and prints its directives straight to Cargo.
    let status = Command::new("torchlink")
        .args(["flags", "--format", "cargo", "src/mean.cpp"])
        .status()
        .expect("torchlink is not on PATH");
    assert!(status.success(), "torchlink failed");
}
