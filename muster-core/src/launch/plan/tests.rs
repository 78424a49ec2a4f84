//! Tables of requests and probes. No path in them exists.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Plan, plan};
use crate::config::Config;
use crate::error::Result;
use crate::fence::{Kernel, Namespace};
use crate::host::Hosts;
use crate::launch::probe::{Grants, Known, LaunchFence, Probes, Site, SystemFence};
use crate::launch::{LaunchEnv, Submission};
use crate::model::Env;
use crate::model::choice::{Enforcement, Fence, Gap, Kind, Level, Network};
use crate::model::request::Request;
use crate::runtime::{
    AgentContext, AgentProbes, Denied, Features, Invocation, LoginCheck, OwnFence, ProbeContext, Requirements,
    ResolvedRequest, Runtime, Runtimes, Session, Tools,
};
use crate::sys::anchor::Anchor;
use crate::sys::paths::{Home, RunDir};

struct Made(&'static str, bool);

#[async_trait(?Send)]
impl Runtime for Made {
    fn name(&self) -> &str {
        self.0
    }

    fn title(&self) -> &str {
        "the agent"
    }

    fn features(&self) -> Features {
        Features { has_terminal: self.1, ..if self.0 == "program" { Features::PROGRAM } else { Features::AGENT } }
    }

    fn probe(&self, _: &ProbeContext) -> Result<AgentProbes> {
        unreachable!("neither resolving nor planning probes")
    }

    async fn start_session(&self, _: &Rc<AgentContext>) -> Result<Rc<dyn Session>> {
        unreachable!("neither resolving nor planning starts anything")
    }
}

fn with_env<T>(config: &str, work: impl FnOnce(LaunchEnv) -> T) -> T {
    let made = [("agent", true), ("headless", false), ("program", true)];
    let made = made.map(|(name, has_terminal)| Arc::new(Made(name, has_terminal)) as Arc<dyn Runtime>);
    let variables = Env::from([("MUSTER_HOME".into(), "/made-up/user/.muster".into())]);
    work(LaunchEnv {
        home: &Home::locate(&variables).unwrap(),
        run_dir: &RunDir("/made-up/run".into()),
        config: &Config::parse(config).unwrap(),
        hosts: &Hosts::new(),
        runtimes: &Runtimes::new(made.into(), |_, _| unreachable!("none is described")),
        variables: &variables,
        opaque_env: &Vec::new(),
        executable: "/made-up/muster".as_ref(),
    })
}

fn resolve(config: &str, request: Request) -> Result<ResolvedRequest> {
    with_env(config, |env| Ok(Submission::new(env, Some("/".as_ref()), request, None)?.request))
}

/// An agent whose commands go through the wrapper, at `work` on a recent kernel.
struct Case {
    config: &'static str,
    request: Request,
    known: Known,
    probes: Probes,
}

impl Case {
    fn new() -> Self {
        let paths = |names: &[&str]| names.iter().map(|name| PathBuf::from("/made-up").join(name)).collect::<Vec<_>>();
        let own_fence = OwnFence {
            is_preferred: false,
            enforcement: Enforcement::Kernel,
            gaps: vec![Gap::AgentProcess],
            withheld: Vec::new(),
            guarded: &[],
            objection: None,
            trial: None,
            trial_inputs: None,
        };
        let requirements =
            Requirements { tools: Tools::Wrapped, agent_writable: paths(&["user/.agent"]), ..Requirements::default() };
        let invocation = Invocation { env: [("OWN".into(), "agent's".into())].into(), ..Invocation::default() };
        let probes = Probes {
            secrets: Default::default(),
            limits: Default::default(),
            site: Site {
                has_worktree: false,
                cwd: "/made-up/project".into(),
                repository: None,
                user_home: "/made-up/user".into(),
                inherited: [("OWN".into(), "user's".into()), ("KEPT".into(), "user's".into())].into(),
                identity: None,
                scratch: None,
                relays: Vec::new(),
                sockets: Vec::new(),
                missing_sockets: Vec::new(),
            },
            title: "the agent".into(),
            agent: AgentProbes {
                requirements,
                login: LoginCheck::Present,
                own_fence: Some(own_fence),
                planner: Box::new(invocation),
            },
            grants: Grants { writable: paths(&["project"]), ..Grants::default() },
            system_fence: Ok(SystemFence {
                kernel: Kernel::Landlock { abi: 9, namespace: Some(Namespace::User), has_guard: false },
                hidden: paths(&["run"]),
                sockets: Vec::new(),
                copied: Vec::new(),
                canaries: paths(&["run", "elsewhere"]),
            }),
            launch_fence: LaunchFence { program: "/made-up/bin/agent".into(), ..LaunchFence::default() },

            tools: Default::default(),
            provisions: Default::default(),
            anchors: paths(&["project", "user/.agent"])
                .into_iter()
                .map(|dir| (dir.clone(), Anchor::of_place(&dir)))
                .collect(),
        };
        Self {
            config: "",
            request: Request { level: Some(Level::Work), ..Request::new("agent") },
            known: Known::default(),
            probes,
        }
    }

    fn plan_after(change: fn(&mut Self)) -> Result<Plan> {
        let mut case = Self::new();
        change(&mut case);
        with_env(case.config, |env| {
            plan(env, &Submission::new(env, Some("/".as_ref()), case.request, None)?, &case.known, &case.probes)
        })
    }

    fn own_fence(&mut self) -> &mut OwnFence {
        self.probes.agent.own_fence.as_mut().unwrap()
    }

    fn kernel(&mut self, kernel: Kernel) {
        self.probes.system_fence.as_mut().unwrap().kernel = kernel;
    }

    /// No namespace, and no sandbox of the agent's to fall back on.
    fn weak(&mut self) -> &mut Self {
        self.kernel(Kernel::Landlock { abi: 5, namespace: None, has_guard: false });
        self.probes.agent.own_fence = None;
        self
    }

    fn deny_reading(&mut self, path: &str) {
        self.probes.agent.requirements.unreadable.push(Denied { path: path.into(), file: "settings".into() });
    }
}

type Change = fn(&mut Case);

#[test]
fn which_fence_is_chosen() {
    let table: [(Change, Option<Fence>); 9] = [
        (|_| {}, Some(Fence::Muster)),
        (|case| case.request.level = Some(Level::Normal), None),
        (|case| case.request.fence = Some(Fence::Runtime), Some(Fence::Runtime)),
        (|case| case.config = "fence.by = 'runtime'", Some(Fence::Runtime)),
        (|case| case.own_fence().is_preferred = true, Some(Fence::Runtime)),
        (|case| case.probes.system_fence = Err("no Landlock".into()), Some(Fence::Runtime)),
        (|case| case.probes.agent.requirements.objection = Some("no".into()), Some(Fence::Runtime)),
        (|case| case.config = "fence.refuse_gaps = ['file-metadata']", Some(Fence::Runtime)),
        (
            |case| {
                case.own_fence().is_preferred = true;
                case.known.own_fence_trial = Some(Err("it does not start".into()));
            },
            Some(Fence::Muster),
        ),
    ];
    for (row, (change, wanted)) in table.into_iter().enumerate() {
        let confinement = Case::plan_after(change).unwrap().command_spec.confinement;
        assert_eq!(confinement.fence_status().map(|status| status.fence.by), wanted, "row {row}");
    }
}

#[test]
fn what_no_fence_can_hold_is_refused() {
    let table: [(Change, &str); 7] = [
        (|case| case.weak().probes.system_fence = Err("no Landlock".into()), "no Landlock"),
        (|case| case.weak().probes.grants.writable.push("/made-up/user".into()), "holds Muster's home"),
        (
            |case| case.weak().probes.launch_fence.to_hide = Some("/made-up/keys".into()),
            "takes a mount namespace to hide",
        ),
        (|case| case.weak().deny_reading("/made-up/keys"), "hiding it takes a mount namespace"),
        (|case| case.weak().deny_reading("/made-up/bin"), "the agent itself needs /made-up/bin/agent"),
        (|case| case.config = "fence.refuse_gaps = ['git-hooks']", "leaves the gap `git-hooks` open"),
        (
            |case| {
                case.request.unsealed = true;
                case.request.fence = Some(Fence::Runtime);
            },
            "would run outside it",
        ),
    ];
    for (change, wanted) in table {
        let error = Case::plan_after(change).unwrap_err();
        assert!(error.message().contains(wanted), "{wanted}: {error}");
    }
}

#[test]
fn which_gaps_are_listed() {
    use Gap::{
        AgentProcess, AgentSettings, AgentState, Credentials, FileMetadata, GitHooks, Network, Signals, Terminals,
        UnixSockets,
    };
    let table: [(Change, &[Gap]); 6] = [
        (|case| case.request.level = Some(Level::Read), &[FileMetadata]),
        (|_| {}, &[FileMetadata, GitHooks, AgentSettings]),
        (|case| case.request.fence = Some(Fence::Runtime), &[AgentProcess, GitHooks, AgentSettings]),
        (|case| case.weak().request.level = Some(Level::Read), &[FileMetadata, Signals, Terminals, UnixSockets]),
        (
            |case| {
                case.request.level = Some(Level::Read);
                case.kernel(Kernel::Seatbelt);
            },
            &[Network, Terminals],
        ),
        (
            |case| case.probes.grants.writable.push("/made-up/user".into()),
            &[FileMetadata, GitHooks, AgentSettings, Credentials, AgentState],
        ),
    ];
    for (row, (change, wanted)) in table.into_iter().enumerate() {
        let mut wanted = wanted.to_vec();
        wanted.sort_unstable();
        let confinement = Case::plan_after(change).unwrap().command_spec.confinement;
        assert_eq!(confinement.fence_status().unwrap().fence.gaps, wanted, "row {row}");
    }
}

#[test]
fn the_agent_writes_its_state_and_its_tools_do_not() {
    let plan = Case::plan_after(|case| case.request.network = Some(Network::Off)).unwrap();
    let spec = plan.command_spec.confinement.spec().unwrap();
    let tools = spec.tools.as_ref().unwrap();
    assert_eq!((spec.outer.writable.len(), spec.outer.network), (2, Network::On));
    assert_eq!((&tools.writable[..], tools.network), (&["/made-up/project".into()][..], Network::Off));
    assert_eq!(plan.preparation.anchors.len(), 2);
    assert_eq!(
        ["OWN", "KEPT", "PWD"].map(|name| &*plan.command_spec.env[name]),
        ["agent's", "user's", "/made-up/project"]
    );
    let in_own_sandbox = Case::plan_after(|case| case.request.fence = Some(Fence::Runtime)).unwrap();
    assert_eq!(in_own_sandbox.preparation.anchors.len(), 1);
}

#[test]
fn every_default_is_filled_in() {
    let task = || Request { kind: Kind::Task, prompt: Some("p".into()), ..Request::new("agent") };
    let servers = "default_mcp = ['a']\nmcp_servers.a.command = 'a'";
    type Holds = fn(&ResolvedRequest) -> bool;
    let table: [(&str, Request, Holds); 12] = [
        ("", Request::new("AGENT"), |it| it.runtime == "agent" && it.host.as_deref() == Some("auto")),
        ("host = 'pty'", Request::new("agent"), |it| it.host.as_deref() == Some("pty")),
        ("host = 'pty'", Request::new("headless"), |it| it.host.is_none() && it.kind == Kind::Session),
        ("", task(), |it| it.host.is_none() && it.network == Network::Off && it.fence == Fence::Auto),
        ("level = 'work'", task(), |it| it.network == Network::On),
        ("fence.by = 'runtime'", Request::new("program"), |it| it.fence == Fence::Muster),
        ("session.ttl = '1m'", Request::new("agent"), |it| it.limits.ttl.is_some_and(|ttl| ttl.as_secs() == 60)),
        ("session.ttl = '1m'", task(), |it| it.limits.ttl.is_none()),
        ("sealed = false", Request::new("agent"), |it| it.is_unsealed),
        ("sealed = false", Request::new("program"), |it| !it.is_unsealed),
        (servers, Request::new("agent"), |it| it.mcp.len() == 1),
        (servers, task(), |it| it.mcp.is_empty()),
    ];
    for (row, (config, request, holds)) in table.into_iter().enumerate() {
        let resolved = resolve(config, request).unwrap();
        assert!(holds(&resolved), "row {row}: {resolved:#?}");
    }
}

#[test]
fn what_a_runtime_does_not_declare_is_refused() {
    let some = || Some("x".to_owned());
    let table = [
        (Request { model: some(), ..Request::new("program") }, "`--model` does not apply"),
        (Request { resume: some(), ..Request::new("program") }, "`--resume` does not apply"),
        (Request { command: some(), ..Request::new("program") }, "`--command` does not apply"),
        (Request { host: some(), ..Request::new("headless") }, "`--host` does not apply"),
        (Request { plugin: Some(vec!["x".into()]), ..Request::new("agent") }, "`--plugin` does not apply"),
        (Request { model: Some("a/b".into()), ..Request::new("agent") }, "names a provider"),
        (Request { args: vec!["--yolo".into()], ..Request::new("agent") }, "may not be passed"),
    ];
    for (request, wanted) in table {
        let error = resolve("", request).unwrap_err();
        assert!(error.message().contains(wanted), "{wanted}: {error}");
    }
}
