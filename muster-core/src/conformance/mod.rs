//! The test suite that every host should pass.
//!
//! It starts real terminals, with the test executable itself as the command in them. So it is
//! the `main` of a test of its own:
//!
//! ```toml
//! [[test]]
//! name = "conformance"
//! harness = false
//! ```
//!
//! ```no_run
//! # fn main_of(my_host: impl muster_core::host::Host + 'static) -> std::process::ExitCode {
//! muster_core::conformance::Suite::new(my_host).main()
//! # }
//! ```
//!
//! Each case is a test to `cargo test` and to nextest. Where the host is unavailable, a case is
//! skipped with the reason; under `CI=true` it fails.

mod bench;
mod cases;
mod launcher;
mod person;
mod probe;
mod session;
mod setup;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use self::bench::Bench;
use self::cases::{CASES, Case};
pub use self::setup::Setup;
use crate::host::context::process_env;
use crate::host::installed::Installed;
use crate::host::{Host, HostError, ROLE};

/// How long anything may take that a sound host does at once.
const STEP_TIMEOUT: Duration = Duration::from_secs(60);

type Verdict<T = ()> = Result<T, Failed>;

/// The conformance suite, for one host.
#[must_use = "call `main` to run it"]
pub struct Suite {
    subject: Subject,
    prepare: Box<dyn Fn(&mut Setup) + Send + Sync>,
    closing_time: Duration,
}

enum Subject {
    Linked(Arc<dyn Host>),
    Installed(PathBuf),
}

impl Suite {
    /// The suite for a host that is linked into the test.
    pub fn new(host: impl Host + 'static) -> Self {
        Self::of(Subject::Linked(Arc::new(host)))
    }

    /// The suite for an executable `muster-host-NAME`, written in any language.
    pub fn installed(executable: impl Into<PathBuf>) -> Self {
        let executable = executable.into();
        Self::of(Subject::Installed(std::path::absolute(&executable).unwrap_or(executable)))
    }

    fn of(subject: Subject) -> Self {
        Self { subject, prepare: Box::new(|_| {}), closing_time: Duration::from_secs(30) }
    }

    /// Calls `prepare` before each case, to give the host settings, or a server of its own.
    pub fn prepare(mut self, prepare: impl Fn(&mut Setup) + Send + Sync + 'static) -> Self {
        self.prepare = Box::new(prepare);
        self
    }

    /// How long a terminal may take to close. The default is 30 seconds.
    pub fn closing_time(mut self, limit: Duration) -> Self {
        self.closing_time = limit;
        self
    }

    /// Runs the cases that the command line selects.
    ///
    /// The suite starts this executable again, as the command in a terminal and as the host's
    /// helper processes. So `main` should do nothing before this call but build the suite.
    pub fn main(self) -> ExitCode {
        let args: Vec<String> = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned()).collect();
        match (args.as_slice(), &self.subject) {
            ([role, _name, args @ ..], Subject::Linked(host)) if role == ROLE => host.serve_role(args),
            ([role, socket, args @ ..], _) if role == probe::ROLE => probe::main(socket, args),
            ([role], _) if role == launcher::ROLE => block_on(launcher::main(self.host())),
            _ => {
                let suite = Arc::new(self);
                let trials = CASES.iter().map(|case| {
                    let suite = Arc::clone(&suite);
                    Trial::ignorable_test(case.name, move || block_on(suite.run(case)))
                });
                libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
            }
        }
    }

    async fn host(&self) -> Result<Arc<dyn Host>, HostError> {
        match &self.subject {
            Subject::Linked(host) => Ok(Arc::clone(host)),
            Subject::Installed(program) => Ok(Arc::new(Installed::load(program.clone(), &process_env()).await?)),
        }
    }

    async fn run(&self, case: &Case) -> Verdict<Completion> {
        let mut setup = Setup::new()?;
        (self.prepare)(&mut setup);
        let bench = Bench::new(self.host().await?, setup, self.closing_time)?;
        match within("`check` to return", bench.host.check(&bench.context)).await? {
            Err(HostError::Unavailable(why)) if std::env::var("CI").as_deref() != Ok("true") => {
                return Ok(Completion::ignored_with(why));
            }
            checked => checked.map_err(|error| format!("`check` failed: {error}"))?,
        }
        let verdict = (case.run)(&bench).await;
        verdict.and(bench.clear().await).map(|()| Completion::Completed)
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime can be made").block_on(future)
}

async fn within<T>(awaited: &str, future: impl Future<Output = T>) -> Verdict<T> {
    tokio::time::timeout(STEP_TIMEOUT, future)
        .await
        .map_err(|_| format!("waited {STEP_TIMEOUT:?} for {awaited}").into())
}

fn require(holds: bool, otherwise: impl std::fmt::Display) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}
