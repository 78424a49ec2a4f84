//! A throw-away home for the self-test and the demo, with its own sockets and its own tmux server.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use serde_json::Value;

pub(crate) struct World {
    root: PathBuf,
    executable: PathBuf,
    _removal: tempfile::TempDir,
}

impl World {
    pub fn new() -> io::Result<Self> {
        // Short, since sockets go below it.
        let removal = tempfile::Builder::new().prefix("m").tempdir_in("/tmp")?;
        let root = removal.path().canonicalize()?;
        ["home", "work"].iter().try_for_each(|dir| fs::create_dir(root.join(dir)))?;
        Ok(Self { root, executable: env::current_exe()?, _removal: removal })
    }

    pub fn path(&self, below: &str) -> PathBuf {
        self.root.join(below)
    }

    /// It runs in the directory `work`, and gets none of the user's keys.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("work")).stdin(Stdio::null()).env_clear();
        let kept = ["PATH", "LANG", "TERM", "NO_COLOR"];
        command.envs(kept.into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.env("HOME", self.path("home")).env("MUSTER_RUNTIME_DIR", &self.root).env("TMUX_TMPDIR", &self.root);
        command
    }

    pub fn muster_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(&self.executable);
        command.args(args);
        command
    }

    /// What this program prints, or else its error.
    pub fn muster(&self, args: &[&str]) -> Result<Value, String> {
        let output = self.muster_command(args).output().map_err(|cause| cause.to_string())?;
        let printed: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        if output.status.success() {
            return Ok(printed);
        }
        let error = String::from_utf8_lossy(&output.stderr).replace("[muster] ", "");
        Err(format!("{} {}", error.trim(), printed["answer"].as_str().unwrap_or_default().trim()))
    }

    /// The record of a script that has run to a good end.
    pub fn task(&self, level: &str, script: &str) -> Result<Value, String> {
        self.muster(&["run", "shell", "--kind=task", "--level", level, "--wait", "--timeout=30", "--prompt", script])
    }

    /// A line for a shell that runs this program.
    pub fn own_command(&self, args: &[&str]) -> String {
        let program = self.executable.to_string_lossy();
        let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
        [&*program].iter().chain(args).map(|word| quote(word)).collect::<Vec<_>>().join(" ")
    }

    pub fn has_program(&self, name: &str) -> bool {
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(name).is_file())
    }

    pub fn clean_up(&self) -> Result<(), String> {
        self.muster(&["stop", "--all"]).and_then(|_| self.muster(&["prune"])).map(drop)
    }

    /// Muster's sockets and scratch directories.
    pub fn files_left(&self) -> Vec<PathBuf> {
        let list = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let sockets = list(self.path(&format!("muster-{}", nix::unistd::geteuid())));
        list(self.path("home/.muster/scratch")).flat_map(list).chain(sockets).collect()
    }

    /// `text` on one line, without the paths that are the user's own.
    pub fn without_paths(&self, text: &str) -> String {
        let home = env::var_os("HOME").filter(|home| home.len() > 1);
        let paths = [(self.root.as_os_str(), "$TEST"), (self.executable.as_os_str(), "muster")];
        let paths = paths.into_iter().chain(home.as_deref().map(|home| (home, "~")));
        let hide = |text: String, (path, name): (&OsStr, &str)| text.replace(&*Path::new(path).to_string_lossy(), name);
        paths.fold(text.to_owned(), hide).split_whitespace().collect::<Vec<_>>().join(" ")
    }
}
