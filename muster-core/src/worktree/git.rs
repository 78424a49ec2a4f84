//! Git, inside a fence: a repository's config can run code, and an agent may have written it.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::fence::{self, Spec};
use crate::model::text::output_tail;
use crate::model::{Env, var};

const GUARDS: [&str; 7] =
    ["--no-pager", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "core.splitIndex=false"];
/// Variables that would point git at the caller's repository, as inside a hook.
const PLACE_VARIABLES: [&str; 6] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"];

#[derive(Clone)]
pub(crate) struct Git {
    /// A fence that grants nothing. On a system that has none, git runs only where no confined agent has worked.
    fence: Option<Spec>,
    env: Env,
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
        Ok(Self { fence, env })
    }

    pub(super) fn is_fenced(&self) -> bool {
        self.fence.is_some()
    }

    pub(super) fn with<const N: usize>(&self, variables: [(&str, String); N]) -> Self {
        let mut git = self.clone();
        git.env.extend(variables.map(|(name, value)| (name.to_owned(), value)));
        git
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
        self.run(Command::new("git"), cwd, writable, &[&GUARDS, args].concat(), out)
    }

    /// Runs another program in the same fence, with only `cwd` writable.
    pub(super) fn run_beside(&self, program: &str, cwd: &Path, args: &[String]) -> Result<()> {
        let args: Vec<&str> = args.iter().map(String::as_str).collect();
        self.run(Command::new(program), cwd, &[cwd], &args, &mut io::sink())
    }

    fn run(
        &self,
        mut command: Command,
        cwd: &Path,
        writable: &[&Path],
        args: &[&str],
        out: &mut dyn Write,
    ) -> Result<()> {
        let name = command.get_program().to_string_lossy().into_owned();
        let mut fence = self.fence.clone();
        if let Some(fence) = &mut fence {
            fence.outer.writable.extend(writable.iter().map(|path| crate::sys::files::resolve(path)));
            fence.visible.push(cwd.to_owned());
            fence.kernel = fence::fit_kernel(fence.kernel.clone(), &fence.outer.writable)
                .map_err(|why| Error::unavailable(why, "Make a worktree yourself, and pass it with `--cwd`."))?;
        }
        command.args(args).env_clear().envs(&self.env).current_dir(cwd);
        let pipe = |command: &mut Command| {
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        };
        let mut child = fence::spawn(command, fence.as_ref(), pipe)?;
        let (mut stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).expect("they were piped");
        let (copied, said) = std::thread::scope(|scope| {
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
        copied.context(format_args!("pass on what {name} printed"))?;
        if status.success() {
            return Ok(());
        }
        let said = output_tail(&String::from_utf8_lossy(&said));
        Err(Error::new(ErrorKind::System, format!("{name} failed in {} ({status}): {said}", cwd.display())))
    }
}
