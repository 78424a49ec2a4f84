//! Git, inside a fence: a repository's config can run code, and an agent may have written it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorContext, ErrorKind, Result, Tolerate, Trace};
use crate::fence::{self, Spec};
use crate::model::choice::Network;
use crate::model::text::output_tail;
use crate::model::{Env, var};
use crate::sys::checkpoint;
use crate::sys::files::resolve;

/// How many paths go on one command line.
pub(super) const PATHS_PER_COMMAND: usize = 200;
const LOGGED_ARGS: usize = 6;
/// They keep git from starting a pager, a hook or a file monitor, and from writing an index in two files.
const GUARDS: [&str; 7] =
    ["--no-pager", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "core.splitIndex=false"];
/// By default git syncs no loose object, ref or index. A power cut would leave them empty, and the repository broken.
const DURABLE: &str = "core.fsync=all";
/// Variables that would point git at the caller's repository, as inside a hook.
const PLACE_VARIABLES: [&str; 6] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"];

/// What git and its filters need of the caller's environment, beside `GIT_CONFIG…`.
const PLAIN_VARIABLES: [&str; 12] = [
    "PATH",
    "HOME",
    "USER",
    "LANG",
    "XDG_CONFIG_HOME",
    "LD_LIBRARY_PATH",
    "DEVELOPER_DIR",
    "GIT_EXEC_PATH",
    "GIT_ATTR_NOSYSTEM",
    "GIT_OPTIONAL_LOCKS",
    "GIT_TERMINAL_PROMPT",
    crate::process_tree::MARKER,
];

/// A command's standard input.
#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    Bytes(&'a [u8]),
    File(&'a File),
    /// A locked file, which the command keeps locked for as long as it runs. Ctrl-C does not reach the command.
    Lock(&'a File),
}

impl Input<'_> {
    pub const NONE: Self = Self::Bytes(&[]);
}

/// How a command ended, and the end of its standard error.
struct Ended {
    status: std::process::ExitStatus,
    said: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Git {
    /// A fence that grants nothing. On a system that has none, git runs only where no confined agent has worked.
    fence: Option<Spec>,
    env: Env,
    /// What was hidden from an agent that has worked there.
    #[serde(default)]
    secrets: Vec<PathBuf>,
    /// Its new objects are thrown away.
    #[serde(skip)]
    is_temporary: bool,
}

impl Git {
    pub fn new(fence: Option<Spec>, env: &Env) -> Result<Self> {
        which::which_in("git", var(env, "PATH"), "/")
            .map_err(|_| Error::unavailable("`git` was not found on PATH", "Install git; worktrees need it."))?;
        let mut env = env.clone();
        env.retain(|name, _| !PLACE_VARIABLES.contains(&name.as_str()));
        env.insert("GIT_OPTIONAL_LOCKS".into(), "0".into());
        // Nobody could answer a prompt for a password.
        env.insert("GIT_TERMINAL_PROMPT".into(), "0".into());
        Ok(Self { fence, env, secrets: Vec::new(), is_temporary: false })
    }

    pub(super) fn is_fenced(&self) -> bool {
        self.fence.is_some()
    }

    pub(super) fn with<const N: usize>(&self, variables: [(&str, String); N]) -> Self {
        let mut git = self.clone();
        git.env.extend(variables.map(|(name, value)| (name.to_owned(), value)));
        git
    }

    /// For a repository whose config an agent may have written. What that runs gets no network, socket or secret.
    pub fn distrusting(&self) -> Self {
        let mut git = self.clone();
        git.env.retain(|name, _| PLAIN_VARIABLES.contains(&name.as_str()) || name.starts_with("GIT_CONFIG"));
        if let Some(fence) = &mut git.fence {
            fence.outer.network = Network::Off;
            fence.sockets.clear();
            fence.hidden.extend_from_slice(&self.secrets);
            fence.outer.unreadable.clone_from(&self.secrets);
        }
        git
    }

    /// For a command that reads no config of an agent's making. It finds no program in `checkout`, where an agent's
    /// work lands.
    pub(super) fn unfenced(&self, checkout: &Path) -> Self {
        let is_safe = |dir: &&str| dir.starts_with('/') && !resolve(dir.as_ref()).starts_with(checkout);
        let path: Vec<&str> = var(&self.env, "PATH").unwrap_or_default().split(':').filter(is_safe).collect();
        let path = if path.is_empty() { "/usr/bin:/bin".to_owned() } else { path.join(":") };
        Self { fence: None, ..self.clone() }.with([("PATH", path)])
    }

    /// For the worktree of `manifest`, whose config may run a program of its agent's.
    pub fn for_worktree(self, manifest: &super::Manifest) -> Self {
        let git = Self { secrets: [&self.secrets[..], &manifest.secrets].concat(), ..self };
        if manifest.distrusts_checkout { git.distrusting() } else { git }
    }

    /// For a helper whose parent is kept from hosts or from `secrets`. That parent may have written any repository's config.
    pub fn for_helper(self, secrets: &[PathBuf]) -> Self {
        Self { secrets: secrets.to_vec(), ..self }.distrusting()
    }

    /// For objects that are thrown away.
    pub(super) fn temporary(self) -> Self {
        Self { is_temporary: true, ..self }
    }

    /// Hides `paths` too, where the fence can.
    pub fn hiding(mut self, paths: &[PathBuf]) -> Self {
        if let Some(fence) = &mut self.fence {
            fence.hidden.extend_from_slice(paths);
        }
        self
    }

    /// Keeps `paths` read-only inside what is writable, where the fence can.
    pub(super) fn protecting(mut self, paths: Vec<PathBuf>) -> Self {
        if let Some(fence) = &mut self.fence {
            fence.read_only.extend(paths.iter().map(|path| resolve(path)));
        }
        self
    }

    pub(super) fn checkpoint(&self, step: &str) {
        checkpoint::reach_blocking(&self.env, step);
    }

    /// What git prints, with nothing writable.
    pub(super) fn read(&self, cwd: &Path, args: &[&str]) -> Result<String> {
        let mut printed = Vec::new();
        self.stream(cwd, &[], args, &mut printed)?;
        Ok(String::from_utf8_lossy(&printed).trim().to_owned())
    }

    /// What git prints with `-z`, item by item.
    pub(super) fn list(&self, cwd: &Path, args: &[&str]) -> Result<Vec<String>> {
        let mut printed = Vec::new();
        self.stream(cwd, &[], args, &mut printed)?;
        Ok(String::from_utf8_lossy(&printed).split_terminator('\0').map(str::to_owned).collect())
    }

    /// Those of `paths` that git tracks, or that hold a file that it tracks.
    pub fn tracked(&self, top: &Path, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let names = paths.iter().filter_map(|path| path.to_str());
        let args: Vec<&str> = ["--literal-pathspecs", "ls-files", "-z", "--"].into_iter().chain(names).collect();
        let files = self.list(top, &args)?;
        Ok(paths.iter().filter(|path| files.iter().any(|file| top.join(file).starts_with(path))).cloned().collect())
    }

    /// Works on the repository in `git_dir`, whatever a `.git` file or its config says of its working tree.
    pub(super) fn at(&self, git_dir: &Path, work_tree: &Path) -> Self {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let git = self.with([("GIT_DIR", text(git_dir)), ("GIT_WORK_TREE", text(work_tree))]);
        git.seeing(git_dir)
    }

    /// Lets git read `dir`, although that is in Muster's home.
    pub(super) fn seeing(&self, dir: &Path) -> Self {
        let mut git = self.clone();
        if let Some(fence) = &mut git.fence {
            fence.visible.push(dir.to_owned());
        }
        git
    }

    pub(super) fn change(&self, cwd: &Path, writable: &[&Path], args: &[&str]) -> Result<()> {
        self.stream(cwd, writable, args, &mut io::sink())
    }

    pub(super) fn stream(&self, cwd: &Path, writable: &[&Path], args: &[&str], out: &mut dyn Write) -> Result<()> {
        self.pipe(cwd, writable, args, Input::NONE, out)
    }

    /// As [`Self::stream`], with an input.
    pub(super) fn pipe(
        &self,
        cwd: &Path,
        writable: &[&Path],
        args: &[impl AsRef<OsStr>],
        input: Input,
        out: &mut dyn Write,
    ) -> Result<()> {
        self.run(self.command(), args, cwd, writable, input, out)?.check("git", cwd)
    }

    /// For a command that exits 1 to say no. Gives the answer, and what it printed.
    pub(super) fn ask(&self, cwd: &Path, writable: &[&Path], args: &[&str]) -> Result<(bool, Vec<u8>)> {
        let mut printed = Vec::new();
        let ended = self.run(self.command(), args, cwd, writable, Input::NONE, &mut printed)?;
        match ended.status.code() {
            Some(1) => Ok((false, printed)),
            _ => ended.check("git", cwd).map(|()| (true, printed)),
        }
    }

    /// Runs a shell script in the same fence. `args` start at `$0`.
    pub(super) fn run_script(
        &self,
        script: &str,
        cwd: &Path,
        writable: &[&Path],
        args: &[impl AsRef<OsStr>],
    ) -> Result<()> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]);
        self.run(shell, args, cwd, writable, Input::NONE, &mut io::sink())?.check("sh", cwd)
    }

    /// Git, with the options that every call has.
    fn command(&self) -> Command {
        let mut command = Command::new("git");
        command.args(GUARDS).args(["-c", if self.is_temporary { "core.fsync=none" } else { DURABLE }]);
        command
    }

    /// The fence for one command.
    fn fence_for(&self, cwd: &Path, writable: &[&Path]) -> Result<Option<Spec>> {
        let Some(mut fence) = self.fence.clone() else { return Ok(None) };
        fence.outer.writable.extend(writable.iter().map(|path| resolve(path)));
        fence.visible.push(cwd.to_owned());
        if !fence.outer.unreadable.is_empty() && !fence.kernel.makes_exceptions() {
            fence.outer.unreadable.extend_from_slice(&fence.hidden);
            fence.outer.readable.clone_from(&fence.visible);
        }
        fence.kernel = fence::fit_kernel(fence.kernel.clone(), &fence.outer.writable)
            .map_err(|why| Error::unavailable(why, "Make a worktree yourself, and pass it with `--cwd`."))?;
        Ok(Some(fence))
    }

    /// Runs `command` with `args` added. The log shows the first few of those.
    fn run(
        &self,
        mut command: Command,
        args: &[impl AsRef<OsStr>],
        cwd: &Path,
        writable: &[&Path],
        input: Input,
        out: &mut dyn Write,
    ) -> Result<Ended> {
        let name = command.get_program().to_string_lossy().into_owned();
        let fence = self.fence_for(cwd, writable)?;
        command.args(args).env_clear().envs(&self.env).current_dir(cwd);
        let began = Instant::now();
        let stdin = match input {
            Input::Bytes(_) => Stdio::piped(),
            Input::File(file) | Input::Lock(file) => file.try_clone().context("pass a file to git")?.into(),
        };
        let connect = |command: &mut Command| {
            command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
            if matches!(input, Input::Lock(_)) {
                command.process_group(0);
            }
        };
        let mut child = fence::spawn(command, fence.as_ref(), connect)?;
        let (mut stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).expect("they were piped");
        let stdin = child.stdin.take();
        let (copied, said) = std::thread::scope(|scope| {
            if let (Some(mut stdin), Input::Bytes(bytes @ [_, ..])) = (stdin, input) {
                scope.spawn(move || stdin.write_all(bytes).tolerate(io::ErrorKind::BrokenPipe).or_trace("feed git"));
            }
            let said = scope.spawn(move || {
                let mut said = Vec::new();
                (&mut stderr).take(64 << 10).read_to_end(&mut said).or_trace("read git's errors");
                // The rest is read too, or git would block on a full pipe.
                io::copy(&mut stderr, &mut io::sink()).or_trace("read git's errors");
                said
            });
            let copied = io::copy(&mut stdout, out);
            drop(stdout);
            (copied, said.join().unwrap_or_default())
        });
        let status = child.wait().context(format_args!("wait for {name}"))?;
        let args: Vec<&OsStr> = args.iter().take(LOGGED_ARGS).map(|arg| arg.as_ref()).collect();
        tracing::debug!(args = format!("{args:?}"), taken = ?began.elapsed(), "{name} has ended");
        copied.context(format_args!("pass on what {name} printed"))?;
        Ok(Ended { status, said: output_tail(&String::from_utf8_lossy(&said)) })
    }
}

impl Ended {
    fn check(self, program: &str, cwd: &Path) -> Result<()> {
        let Self { status, said } = self;
        if status.success() {
            return Ok(());
        }
        let error = Error::new(ErrorKind::System, format!("{program} failed in {} ({status}): {said}", cwd.display()));
        Err(if status.code().is_none() { error.with_source(Killed) } else { error })
    }
}

/// The source of an error from a git that had no chance to clear up.
#[derive(Debug, thiserror::Error)]
#[error("it was ended by a signal")]
pub(super) struct Killed;
