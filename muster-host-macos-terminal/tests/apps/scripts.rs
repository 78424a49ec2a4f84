//! What can be checked on a Mac without opening a window or asking for consent.

use std::process::Command;

/// The other two scripts compile only where their apps are installed.
#[test]
fn terminals_script_compiles() {
    let dir = tempfile::tempdir().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/src/scripts/terminal.applescript");
    let output = Command::new("osacompile").arg("-o").arg(dir.path().join("t.scpt")).arg(script).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
