//! Launches coding agents, confines them, and lets you talk to them.
//!
//! With no features this crate is only the [`host`] module: what a crate needs in order to add a
//! place for sessions to run. The feature `launcher` adds everything that launches.
#![cfg_attr(feature = "launcher", doc = include_str!("embedding.md"))]

#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(all(feature = "launcher", any(test, fuzzing)))]
pub mod fuzz;
pub mod host;

/// Keeps the launcher's items out of a host crate's build.
macro_rules! launcher {
    ($($item:item)*) => { $(#[cfg(feature = "launcher")] $item)* };
}

// These are outside that macro because rustfmt does not find a module that a macro declares.
#[cfg(feature = "launcher")]
mod acp;
#[cfg(feature = "launcher")]
mod agents;
#[cfg(feature = "launcher")]
mod attendant;
#[cfg(feature = "launcher")]
mod cleanup;
#[cfg(feature = "launcher")]
mod config;
#[cfg(feature = "launcher")]
mod console;
#[cfg(feature = "launcher")]
mod control;
#[cfg(feature = "launcher")]
mod error;
#[cfg(feature = "launcher")]
mod fence;
#[cfg(feature = "launcher")]
mod git;
#[cfg(feature = "launcher")]
mod identity;
#[cfg(feature = "launcher")]
mod launch;
#[cfg(feature = "launcher")]
mod limits;
#[cfg(feature = "launcher")]
mod link;
#[cfg(feature = "launcher")]
mod mcp;
#[cfg(feature = "launcher")]
mod model;
#[cfg(feature = "launcher")]
mod network;
#[cfg(feature = "launcher")]
mod ops;
#[cfg(feature = "launcher")]
mod placement;
#[cfg(feature = "launcher")]
mod process_tree;
#[cfg(feature = "launcher")]
mod provision;
#[cfg(feature = "launcher")]
mod resources;
#[cfg(feature = "launcher")]
mod roles;
#[cfg(feature = "launcher")]
mod runtime;
#[cfg(feature = "launcher")]
mod scratch;
#[cfg(feature = "launcher")]
mod screen;
#[cfg(feature = "launcher")]
mod slurm;
#[cfg(feature = "launcher")]
mod slurm_job;
#[cfg(feature = "launcher")]
mod store;
#[cfg(feature = "launcher")]
mod supervisor;
#[cfg(feature = "launcher")]
mod sys;
#[cfg(feature = "launcher")]
mod transcript;
#[cfg(feature = "launcher")]
mod worktree;

launcher! {
    pub use self::error::{Error, ErrorKind, Result};
    pub use self::launch::{Explanation, Hidden, Preview, Step};
    pub use self::model::choice::{
        BatchAction, EndReason, Enforcement, Fence, Gap, GitMode, JobVerdict, Kind, Level, LimitedBy, MergeOutcome,
        Network, Outcome, Permissions, Sandbox, State, Until,
    };
    pub use self::model::diagnosis::{Check, Diagnosis, PluginCheck, Verdict};
    pub use self::model::duration::{TimeLimit, parse_duration};
    pub use self::model::event::Event;
    pub use self::model::hosts::AllowedHost;
    pub use self::model::limits::{HostTraffic, LimitOptions, LimitReport, Size};
    pub use self::model::record::{
        Changes, CheckResult, Dropped, Executable, FenceReport, HookRun, Record, Requester, SlurmJob, TurnEnd, Usage,
        WaitingFor, Worktree,
    };
    pub use self::model::request::Request;
    pub use self::model::transcript::TranscriptEntry;
    pub use self::ops::{
        Auth, Batch, BatchJob, BatchOptions, HostStatus, Identities, IdentityInfo, IdentitySetup, JobDetails, JobReport,
        Kept, LoginRoute, MachineStatus, MergeOptions, Merged, Muster, NetworkReport, NewConfig, Prune, Pruned, Report,
        ReportOptions, ResumeOptions, SandboxRequest, SendOptions, Sent, StaleGrant, Stopped, Totals, Unreachable,
        Waited,
    };
    pub use self::roles::serve_roles;
    pub use self::sys::files::read_message;
    pub use self::sys::log::log_to_stderr;
    pub use self::transcript::TranscriptPage;

    // What is hidden, here and among the methods of `Muster`, is only for muster-cli and is no part of the API.
    #[doc(hidden)]
    pub use self::model::limits::ResourceUse;
    #[doc(hidden)]
    pub use self::ops::{McpClient, RuntimeInfo, runtimes};

    /// The JSON Schema of `config.toml`.
    pub fn config_schema() -> serde_json::Value {
        agents::runtimes().config_schema()
    }

    /// Property tests that are quick, and the same on every run.
    #[cfg(test)]
    fn seeded() -> proptest::test_runner::Config {
        let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
        proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
    }
}
