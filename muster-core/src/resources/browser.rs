//! Lets Chromium start inside the fence, where the user's home cannot be written.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Doing, Result};
use crate::model::{Env, var};
use crate::sys::files::{private_dir, private_file};

const LAUNCHER: &str = include_str!("browser.sh");
/// The launcher answers to each of these.
const NAMES: [&str; 4] = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];
const MAC_APPS: [&str; 2] = [
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
];
/// Where tools look for a browser.
const VARIABLES: [&str; 6] = [
    "AGENT_BROWSER_EXECUTABLE_PATH",
    "CHROME_BIN",
    "CHROME_PATH",
    "PLAYWRIGHT_CHROMIUM_EXECUTABLE_PATH",
    "PLAYWRIGHT_MCP_EXECUTABLE_PATH",
    "PUPPETEER_EXECUTABLE_PATH",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Browser {
    /// With links resolved: on macOS it finds its framework relative to itself.
    binary: PathBuf,
    /// Where the launchers go.
    bin: PathBuf,
}

impl Browser {
    /// The browser that the user chose, or else one that is installed.
    pub fn find(env: &Env, bin: PathBuf) -> Option<Self> {
        let chosen = VARIABLES.into_iter().filter_map(|name| var(env, name));
        let found =
            chosen.chain(NAMES).chain(MAC_APPS).find_map(|name| which::which_in(name, var(env, "PATH"), "/").ok())?;
        // Snap and its like tell their programs apart by the name of the link.
        let resolved = found.canonicalize().ok().filter(|real| real.to_string_lossy().to_lowercase().contains("chrom"));
        Some(Self { binary: resolved.unwrap_or(found), bin })
    }

    pub fn set_variables(&self, env: &mut Env) {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        env.extend(VARIABLES.map(|name| (name.to_owned(), text(&self.bin.join(NAMES[0])))));
        // Its default is in the user's home.
        if let Some(temporary) = env.get("TMPDIR").cloned() {
            env.entry("AGENT_BROWSER_SCREENSHOT_DIR".into()).or_insert(temporary);
        }
        env.insert("PATH".into(), format!("{}:{}", text(&self.bin), var(env, "PATH").unwrap_or("/usr/bin:/bin")));
    }

    /// Writes the launchers. They carry their paths, since tools often clear the environment.
    pub fn install(&self, writable: &Path) -> Result<()> {
        private_dir(&self.bin)?;
        let quote = |path: &Path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned();
        let script = format!("#!/bin/sh\nbrowser={}\nscratch={}\n{LAUNCHER}", quote(&self.binary), quote(writable));
        let [first, others @ ..] = NAMES.map(|name| self.bin.join(name));
        let written = private_file().mode(0o700).open(&first).and_then(|mut file| file.write_all(script.as_bytes()));
        written
            .and_then(|()| others.iter().try_for_each(|other| std::fs::hard_link(&first, other)))
            .doing(format_args!("write {}", first.display()))
    }
}
