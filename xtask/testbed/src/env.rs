//! One test's own world: a user's home, a Muster home, a tmux server and a directory to work in.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

/// Names an installed `muster`, which is then tested in place of the one that was built.
const INSTALLED_VARIABLE: &str = "MUSTER_TEST_INSTALLED";

/// When it is dropped, it stops everything, and fails the test if anything is left.
pub struct TestEnv {
    root: PathBuf,
    /// The `muster` under test.
    pub muster: PathBuf,
    /// The whole environment of each command.
    pub variables: BTreeMap<String, OsString>,
    /// The directory in which each command starts.
    pub work: PathBuf,
    /// The user that each command runs as, if not this one.
    pub user: Option<u32>,
    _removal: tempfile::TempDir,
}

/// A command that has finished.
#[derive(Debug)]
pub struct Finished {
    /// Its exit code, or -1 after a signal.
    pub code: i32,
    /// Its standard output.
    pub out: String,
    /// Its standard error.
    pub err: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
    }
}

impl Finished {
    /// Runs `command` to its end.
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}")).into()
    }

    /// Waits for a command that [`TestEnv::spawn`] started.
    pub fn after(child: Child) -> Self {
        child.wait_with_output().expect("the command can be waited for").into()
    }

    /// Asserts the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\nstdout: {}\nstderr: {}", self.out, self.err);
        self
    }

    /// Its output, as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
    }

    /// Asserts that it exited 1 with an error of Muster's that holds each of `words`.
    #[track_caller]
    pub fn fails_with(self, words: &[&str]) -> Self {
        let ran = self.exits(1);
        assert!(ran.err.starts_with("[muster] "), "{}", ran.err);
        for word in words {
            assert!(ran.err.contains(word), "`{word}` is not in: {}", ran.err);
        }
        ran
    }
}

impl TestEnv {
    /// A world in which `muster` has never run. No coding agent is on its `PATH`.
    pub fn new(muster: impl Into<PathBuf>) -> Self {
        // Short, since sockets go below it.
        let removal = tempfile::Builder::new().prefix("m").tempdir_in("/tmp").expect("/tmp can be written");
        let root = removal.path().canonicalize().expect("it was just made");
        let muster = std::env::var_os(INSTALLED_VARIABLE).map_or_else(|| muster.into(), PathBuf::from);
        let (work, bin) = (root.join("work"), root.join("bin"));
        for dir in [&work, &bin, &root.join("home")] {
            fs::create_dir(dir).expect("the environment can be written");
        }
        std::os::unix::fs::symlink(&muster, bin.join("muster")).expect("the environment can be written");
        let inherited: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
        let has_no_agent = |dir: &PathBuf| {
            !["claude", "codex", "copilot", "gemini", "opencode", "qwen"].iter().any(|agent| dir.join(agent).exists())
        };
        let path = std::env::join_paths([bin].into_iter().chain(inherited.into_iter().filter(has_no_agent)));
        let variables = [
            ("PATH", path.expect("it came from PATH")),
            ("HOME", root.join("home").into()),
            ("MUSTER_RUNTIME_DIR", root.clone().into()),
            ("TMUX_TMPDIR", root.clone().into()),
            ("LANG", "C.UTF-8".into()),
            ("SHELL", "/bin/sh".into()),
        ];
        let variables = variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Self { root, muster, variables, work, user: None, _removal: removal }
    }

    /// A path inside the environment.
    pub fn path(&self, below: impl AsRef<Path>) -> PathBuf {
        self.root.join(below)
    }

    /// The user's home directory.
    pub fn home(&self) -> PathBuf {
        self.variables["HOME"].clone().into()
    }

    /// Muster's home.
    pub fn muster_home(&self) -> PathBuf {
        self.variables.get("MUSTER_HOME").map_or_else(|| self.home().join(".muster"), PathBuf::from)
    }

    /// Muster's directory for sockets.
    pub fn run_dir(&self) -> PathBuf {
        self.path(format!("muster-{}", self.user.unwrap_or(nix::unistd::geteuid().as_raw())))
    }

    /// Sets a variable for every later command.
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.to_owned(), value.into());
    }

    /// Writes a file, with the directories above it. A relative path is inside the environment.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        let new: Vec<&Path> = path.ancestors().take_while(|above| !above.exists()).collect();
        fs::create_dir_all(path.parent().expect("it is inside the environment"))
            .expect("the environment can be written");
        fs::write(&path, content).expect("the environment can be written");
        for made in new {
            std::os::unix::fs::chown(made, self.user, self.user).expect("it was just made");
        }
        path
    }

    /// Reads a file, or gives nothing if it is not there.
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.path(path)).unwrap_or_default()).into_owned()
    }

    /// Puts a program on `PATH`.
    pub fn install(&self, name: &str, script: &str) -> PathBuf {
        // Written by another process: a fork of this one could still hold it open at its exec.
        let (source, path) = (self.write(format!("bin/.{name}"), script), self.path("bin").join(name));
        fs::set_permissions(&source, fs::Permissions::from_mode(0o755)).expect("it was just made");
        Finished::of(Command::new("cp").arg("-f").args([&source, &path])).exits(0);
        path
    }

    /// Replaces Muster's config.
    pub fn config(&self, toml: &str) {
        self.write(self.muster_home().join("config.toml"), toml);
    }

    /// Any program, in the environment's variables and directory, with no input.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).current_dir(&self.work).stdin(Stdio::null());
        if let Some(user) = self.user {
            std::os::unix::process::CommandExt::gid(std::os::unix::process::CommandExt::uid(&mut command, user), user);
        }
        command
    }

    /// `muster` with the words of `line`, split as a shell would, and then `more` as they are.
    pub fn muster(&self, line: &str, more: &[&str]) -> Command {
        let mut command = self.command(&self.muster);
        command.args(shlex::split(line).expect("the quotes match")).args(more);
        command
    }

    /// Runs `muster`.
    pub fn run(&self, line: &str) -> Finished {
        self.run_with(line, &[])
    }

    /// Runs `muster`, with `more` after the words of `line`.
    pub fn run_with(&self, line: &str, more: &[&str]) -> Finished {
        Finished::of(&mut self.muster(line, more))
    }

    /// Runs `muster`, asserts success, and gives its JSON.
    #[track_caller]
    pub fn ok(&self, line: &str) -> Value {
        self.ok_with(line, &[])
    }

    /// As [`Self::ok`], with `more` after the words of `line`.
    #[track_caller]
    pub fn ok_with(&self, line: &str, more: &[&str]) -> Value {
        self.run_with(line, more).exits(0).json()
    }

    /// Starts `muster`, with its output piped.
    pub fn spawn(&self, line: &str, more: &[&str]) -> Child {
        self.muster(line, more).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("muster starts")
    }

    /// Runs a shell script.
    pub fn sh(&self, script: &str) -> Finished {
        Finished::of(self.command("/bin/sh").args(["-ec", script]))
    }

    /// Runs a tmux command against Muster's server.
    pub fn tmux(&self, args: &[&str]) -> Finished {
        Finished::of(self.command("tmux").args(["-u", "-L", "muster"]).args(args))
    }

    /// Makes the working directory a git checkout with one commit, and gives the user a name.
    pub fn init_git(&self) {
        self.write(
            self.home().join(".gitconfig"),
            "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n",
        );
        self.sh("git init -q . && echo one >file && git add . && git commit -qm first").exits(0);
    }

    /// The record of `id`, as soon as `is_reached` holds for it.
    #[track_caller]
    pub fn until(&self, id: &str, is_reached: impl Fn(&Value) -> bool) -> Value {
        let began = Instant::now();
        loop {
            let record = self.ok_with("show", &[id]);
            if is_reached(&record) {
                return record;
            }
            assert!(
                began.elapsed() < crate::TEST_TIMEOUT,
                "gave up on {record}\n{}",
                self.run_with("output", &[id]).out
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// The output of `id`, as soon as it holds `text`.
    #[track_caller]
    pub fn until_output(&self, id: &str, text: &str) -> String {
        crate::eventually(&format!("`{text}` in the output"), || {
            Some(self.run_with("output", &[id]).out).filter(|out| out.contains(text))
        })
    }

    /// The live processes that name this environment in their arguments, environment or open files.
    pub fn processes(&self) -> Vec<(i32, String)> {
        crate::processes::naming(&self.root.to_string_lossy())
    }

    /// Processes, sockets and scratch directories.
    pub fn leftovers(&self) -> Vec<String> {
        let list = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let files = list(self.muster_home().join("scratch")).flat_map(list).chain(list(self.run_dir()));
        let processes = self.processes().into_iter().map(|(pid, argv)| format!("{pid} {argv}"));
        processes.chain(files.map(|path| path.display().to_string())).collect()
    }

    /// Asserts that nothing is left. A supervisor and its host exit just after the end is recorded.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        let began = Instant::now();
        while let leftovers @ [_, ..] = &self.leftovers()[..] {
            assert!(began.elapsed() < crate::TEST_TIMEOUT / 4, "left behind: {leftovers:#?}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// The files under Muster's home that hold `text`.
    pub fn files_holding(&self, text: &str) -> Vec<String> {
        let found =
            Finished::of(Command::new("grep").args(["-rlaF", "-D", "skip", "--", text]).arg(self.muster_home()));
        // It exits 1 when it finds nothing. A file may go while it reads, but the home must be there.
        let is_whole = found.code < 2 || found.err.lines().all(|line| line.ends_with("No such file or directory"));
        assert!(is_whole && self.muster_home().exists(), "grep failed: {}", found.err);
        found.out.lines().map(str::to_owned).collect()
    }
}

impl Drop for TestEnv {
    fn drop(&mut self) {
        self.work.clone_from(&self.root);
        for line in ["stop --all", "prune"] {
            // Its exit code does not matter, only what is left afterwards.
            if let Err(cause) = self.muster(line, &[]).output() {
                eprintln!("could not run `muster {line}`: {cause}");
            }
        }
        if !std::thread::panicking() {
            self.assert_nothing_left();
        }
    }
}
