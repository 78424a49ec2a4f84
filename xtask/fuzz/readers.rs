//! Fuzzes the reader that `MUSTER_FUZZ_TARGET` names, and first puts its samples into `MUSTER_FUZZ_CORPUS`.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use muster_core::fuzz::{Target, targets};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("MUSTER_FUZZ_TARGET").expect("a target is named");
    targets().find(|target| target.name == name).expect("there is such a target")
});

fn write_samples() {
    let corpus = PathBuf::from(std::env::var_os("MUSTER_FUZZ_CORPUS").expect("a directory is named"));
    for (index, sample) in (TARGET.samples)().into_iter().enumerate() {
        std::fs::write(corpus.join(format!("sample-{index}")), sample).expect("the directory can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: write_samples(), |bytes: &[u8]| (TARGET.read)(bytes));
