//! Makes a home directory look like a Mac's.

use std::path::Path;

pub const STAND_INS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand-ins");

/// Installs the apps in `home`, and gives a `PATH` that has the stand-ins first.
pub fn furnish(home: &Path) -> String {
    for bundle in ["iTerm.app", "Ghostty.app"] {
        std::fs::create_dir_all(home.join("Applications").join(bundle)).unwrap();
    }
    format!("{STAND_INS}:{}", std::env::var("PATH").unwrap())
}
