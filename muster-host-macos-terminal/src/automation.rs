//! Running `osascript` and `open`.
//!
//! Each app has one constant script, whose first argument is a verb. All else reaches it as
//! further arguments, and never as AppleScript.

use std::process::Stdio;
use std::time::Duration;

use muster_core::host::{Context, HostError};
use tokio::process::Command;

use crate::app::App;

/// Long enough for a person to answer the consent dialog, and within a launch's default limit.
pub(crate) const SCRIPT_TIMEOUT: Duration = Duration::from_secs(25);

const CONSENT: &str = "System Settings > Privacy & Security > Automation";
/// The Apple Event errors for consent that was refused, and that could not be asked for.
const NO_CONSENT: [&str; 2] = ["(-1743)", "(-1744)"];
/// AppleScript's errors for words that an app's dictionary lacks.
const NO_DICTIONARY: [&str; 2] = ["(-2740)", "(-2741)"];

pub(crate) struct Automation<'a> {
    pub app: App,
    pub context: &'a Context,
    pub time_limit: Duration,
}

impl Automation<'_> {
    /// Opens a window that runs `argv`, and gives the app's handle for it.
    pub async fn open(&self, argv: &[String]) -> Result<String, HostError> {
        let handle = self.script("open", [self.app.command_line(argv)?.as_str()]).await?;
        if handle.is_empty() { Err(self.failed("it did not say which window it opened")) } else { Ok(handle) }
    }

    pub async fn exists(&self, handle: &str) -> Result<bool, HostError> {
        let said = self.script("exists", handle.split(' ')).await?;
        said.parse().map_err(|_| self.failed(&format!("asked whether a window exists, it said {said:?}")))
    }

    pub async fn close(&self, handle: &str) -> Result<(), HostError> {
        let own_terminal = nix::unistd::ttyname(std::io::stdin()).ok();
        if own_terminal.is_some_and(|own| handle.split(' ').any(|word| own.as_os_str() == word)) {
            // Terminal's script waits for the window's processes to exit, and this is one of them.
            let mut command = self.command("osascript", self.script_args("close", handle.split(' ')))?;
            let spawned = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
            return spawned.map(drop).map_err(|cause| HostError::failed("run osascript", cause));
        }
        match self.script("close", handle.split(' ')).await?.as_str() {
            "asking" => Err(self.failed("it asks before it closes a window that is in use; answer it there")),
            _ => Ok(()),
        }
    }

    /// Starts another Ghostty that runs `argv`. This works with every version, and needs no consent.
    pub async fn open_instance(&self, argv: &[String]) -> Result<(), HostError> {
        // A word that is a path would also be opened as a document.
        let line = format!("exec {}", self.app.command_line(argv)?);
        let options = ["--quit-after-last-window-closed=true", "--window-save-state=never"];
        let args = ["-na", "Ghostty", "--args"].into_iter().chain(options).chain(["-e", "sh", "-c", &line]);
        self.run("open", args.map(Into::into).collect()).await.map(drop)
    }

    async fn script(&self, verb: &str, args: impl IntoIterator<Item = &str>) -> Result<String, HostError> {
        self.run("osascript", self.script_args(verb, args)).await
    }

    fn script_args<'w>(&self, verb: &str, args: impl IntoIterator<Item = &'w str>) -> Vec<String> {
        ["-e", self.app.script(), verb].map(str::to_owned).into_iter().chain(args.into_iter().map(Into::into)).collect()
    }

    fn command(&self, tool: &str, args: Vec<String>) -> Result<Command, HostError> {
        let mut command = self.context.command(self.app.tool(self.context, tool)?);
        command.args(args);
        // It must outlive the caller's window, and not count as running in it.
        // SAFETY: `setsid` is async-signal-safe.
        unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
        Ok(command)
    }

    async fn run(&self, tool: &str, args: Vec<String>) -> Result<String, HostError> {
        let mut command = self.command(tool, args)?;
        command.kill_on_drop(true);
        let Ok(output) = tokio::time::timeout(self.time_limit, command.output()).await else {
            let waited = self.time_limit;
            return Err(self.failed(&format!("no answer in {waited:?}; if macOS asks for consent, give it and retry")));
        };
        let output = output.map_err(|cause| HostError::failed(&format!("run {tool}"), cause))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        let (said, title) = (text(&output.stderr), self.app.title());
        let is_one_of = |codes: [&str; 2]| codes.iter().any(|code| said.ends_with(code));
        if output.status.success() {
            Ok(text(&output.stdout))
        } else if self.app == App::Ghostty && is_one_of(NO_CONSENT) {
            // It gives the same number when its own config has scripting switched off.
            Err(HostError::Unavailable(format!(
                "{title} could not be controlled ({said}); see that `macos-applescript` is on in its config, and give \
                 consent for the app that runs Muster, in {CONSENT}"
            )))
        } else if is_one_of(NO_CONSENT) {
            Err(HostError::Unavailable(format!(
                "macOS refused consent to control {title}; allow it for the app that runs Muster, in {CONSENT}"
            )))
        } else if self.app == App::Ghostty && is_one_of(NO_DICTIONARY) {
            Err(HostError::Unavailable("this Ghostty cannot be scripted; install Ghostty 1.3 or newer".into()))
        } else {
            Err(self.failed(&format!("{tool} failed ({}): {said}", output.status)))
        }
    }

    fn failed(&self, cause: &str) -> HostError {
        HostError::failed(&format!("control {}", self.app.title()), cause)
    }
}
