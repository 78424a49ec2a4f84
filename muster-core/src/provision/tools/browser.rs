//! Lets Chromium start inside the fence, where the user's home cannot be written.

use std::path::PathBuf;

use super::{ToolEnv, ToolSite};
use crate::model::{Env, var};
use crate::provision::Provisions;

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

/// The browser that the user chose, or else one that is installed.
fn find(env: &Env) -> Option<PathBuf> {
    let chosen = VARIABLES.into_iter().filter_map(|name| var(env, name));
    // On macOS the whole browser needs services that would let it open other apps.
    let headless = cfg!(target_os = "macos").then_some("chrome-headless-shell");
    let found = chosen
        .chain(headless)
        .chain(NAMES)
        .chain(MAC_APPS)
        .find_map(|name| which::which_in(name, var(env, "PATH"), "/").ok())?;
    // On macOS it finds its framework relative to itself. Snap and its like tell their programs apart by
    // the name of the link, so theirs is not resolved.
    let resolved = found.canonicalize().ok().filter(|real| real.to_string_lossy().to_lowercase().contains("chrom"));
    Some(resolved.unwrap_or(found))
}

pub(super) fn add(site: &ToolSite, tools: &mut ToolEnv, provisions: &mut Provisions) {
    let Some(browser) = find(site.env) else { return };
    let [first, others @ ..] = NAMES;
    let proxy = PathBuf::from(super::proxy::url(site).unwrap_or_default());
    let values = [("browser", &*browser), ("scratch", &*site.scratch.link.join("w")), ("proxy", &*proxy)];
    let launcher = tools.add_program(site, first, &values, LAUNCHER);
    for name in VARIABLES {
        tools.set(name, &launcher.path);
    }
    provisions.links.extend(others.map(|name| (PathBuf::from(first), launcher.path.with_file_name(name))));
    provisions.files.push(launcher);
    // Its default is in the user's home.
    if !site.env.contains_key("AGENT_BROWSER_SCREENSHOT_DIR") {
        tools.set("AGENT_BROWSER_SCREENSHOT_DIR", site.scratch.temporary());
    }
}
