//! `release` and `dist`, run with the real git and cargo in a small workspace of their own.

#[macro_use]
extern crate muster_testbed;

mod dist;
mod publish;
mod registry;
mod release;
mod workspace;

fn main() -> std::process::ExitCode {
    muster_testbed::run_tests()
}
