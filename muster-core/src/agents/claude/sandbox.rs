//! Claude Code's own sandbox, and what becomes of the user's settings for it in Muster's fence.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::config_dir::ConfigDir;
use super::settings::{Settings, SettingsFile};
use crate::model::choice::{Enforcement, Gap, Network, Sandbox};
use crate::model::var;
use crate::runtime::{Confinement, Denied, OwnFence, PlanContext, ProbeContext, Requirements, setup};
use crate::sys::files::expand_tilde;

pub(super) fn own_fence(context: &ProbeContext, config: &ConfigDir, settings: &Settings) -> OwnFence {
    let path = var(context.env, "PATH").map(str::to_owned);
    let trial = move |inside: &Path| mechanism(path.as_deref(), &inside.to_string_lossy());
    // Its sandbox can close a directory only as a whole, since a denial wins over every grant inside.
    let is_at_read = context.request.sandbox == Sandbox::ReadOnly;
    let grants = context.request.writable.iter().map(PathBuf::as_path).chain([context.home.path()]);
    let grants: Vec<&Path> = grants.chain((!is_at_read).then_some(context.cwd)).collect();
    let holds_a_grant = |dir: &PathBuf| grants.iter().any(|granted| granted.starts_with(dir) && granted != dir);
    let objection = closed_dirs(context, settings).find(holds_a_grant).map(|dir| {
        format!(
            "it would let commands write all of {}, or none of it; see {}",
            dir.display(),
            settings.user.path.display()
        )
    });
    OwnFence {
        is_preferred: cfg!(target_os = "macos"),
        enforcement: Enforcement::Kernel,
        // On macOS it closes every socket that it is not told of.
        gaps: cfg!(target_os = "linux").then_some(Gap::UnixSockets).into_iter().chain([Gap::AgentProcess]).collect(),
        withheld: vec![config.dir.join("projects")],
        guarded: &[],
        objection,
        trial: Some(Box::new(trial)),
        trial_inputs: None,
    }
}

/// Its sandbox cannot be run without a model, so the trial runs what that is built on.
fn mechanism(path: Option<&str>, inside: &str) -> Result<Vec<String>, String> {
    if cfg!(target_os = "macos") {
        let profile =
            format!("(version 1)(allow default)(deny file-write*)(allow file-write* (subpath {}))", json!(inside));
        return Ok(vec!["/usr/bin/sandbox-exec".into(), "-p".into(), profile]);
    }
    let find = |name| {
        which::which_in(name, path, "/").map_err(|_| format!("its sandbox needs `{name}`, which is not on PATH"))
    };
    let bwrap = find("socat").and(find("bwrap"))?;
    let args = ["--ro-bind", "/", "/", "--dev", "/dev", "--bind", inside, inside, "--unshare-net", "--"];
    Ok([&*bwrap.to_string_lossy()].into_iter().chain(args).map(str::to_owned).collect())
}

/// What its sandbox would let commands write by itself, although the level may not grant it.
fn closed_dirs<'a>(context: &'a PlanContext, settings: &'a Settings) -> impl Iterator<Item = PathBuf> + 'a {
    let named = settings.user.widening.iter().cloned();
    named.chain((context.request.sandbox == Sandbox::ReadOnly).then(|| context.cwd.to_owned()))
}

/// The `sandbox` of the launch's settings, and that of its policy.
pub(super) fn settings(context: &PlanContext, settings: &Settings, confinement: &Confinement) -> (Value, Value) {
    // Its own sandbox cannot start inside Muster's fence, so it is one or the other.
    let Confinement::Runtime { fence_status } = confinement else { return (json!({"enabled": false}), json!({})) };
    let is_granted = |dir: &PathBuf| fence_status.fence.writable.iter().any(|granted| dir.starts_with(granted));
    let of_project = |list: &str| -> Vec<PathBuf> {
        let files = settings.project.iter().chain(&settings.around);
        let absolute = |file: &SettingsFile, path: &str| {
            file.anchors[0].join(expand_tilde(Path::new(path), Some(context.user_home)))
        };
        files.flat_map(|file| file.list(list).map(move |path| absolute(file, path))).collect()
    };
    let closed = closed_dirs(context, settings).filter(|dir| !is_granted(dir));
    let closed: Vec<PathBuf> = closed.chain(of_project("/sandbox/filesystem/denyWrite")).collect();
    let denied_hosts: Vec<&str> = settings.all().flat_map(|file| file.list("/sandbox/network/deniedDomains")).collect();
    let mut sandbox = json!({
        "enabled": true,
        "failIfUnavailable": true,
        "autoAllowBashIfSandboxed": true,
        "allowUnsandboxedCommands": false,
        "excludedCommands": [],
        "filesystem": {
            "disabled": false,
            "allowWrite": fence_status.fence.writable,
            "denyWrite": closed,
            "denyRead": of_project("/sandbox/filesystem/denyRead"),
        },
        "network": {"deniedDomains": denied_hosts},
    });
    if cfg!(target_os = "macos") {
        let scratch = context.scratch.into_iter().flat_map(|scratch| [scratch.writable(), scratch.link.join("w")]);
        sandbox["network"]["allowUnixSockets"] =
            json!(scratch.chain(context.sockets.iter().cloned()).collect::<Vec<_>>());
        // Programs in Go check certificates through a service of the system's.
        sandbox["enableWeakerNetworkIsolation"] = (fence_status.fence.network == Network::On).into();
    }
    if fence_status.fence.network == Network::Off {
        return (sandbox, json!({"network": {"allowManagedDomainsOnly": true}}));
    }
    sandbox["network"]["allowedDomains"] = json!(["*"]);
    sandbox["network"]["allowLocalBinding"] = true.into();
    (sandbox, json!({}))
}

/// Whether it would run its commands in its sandbox by hand.
pub(super) fn is_on_by_hand(settings: &Settings) -> bool {
    settings.effective("/sandbox/enabled").is_some_and(|(enabled, _)| enabled == true)
}

/// Has Muster's fence deny the paths that the user's sandbox denies.
pub(super) fn carry_over(context: &ProbeContext, settings: &Settings, requirements: &mut Requirements) {
    // A project that turns the sandbox off does not take the user's denials away.
    if !settings.loaded().any(|file| file.values["sandbox"]["enabled"] == true) {
        return;
    }
    let paths = |list: &'static str| -> Vec<Denied> {
        let of_file = |file: &SettingsFile| {
            let rules =
                file.list(list).flat_map(|rule| setup::denied_paths(context, &file.anchors[0], rule, &file.path));
            rules.collect::<Vec<_>>()
        };
        settings.all().flat_map(of_file).collect()
    };
    requirements.unreadable = paths("/sandbox/filesystem/denyRead");
    requirements.read_only.extend(paths("/sandbox/filesystem/denyWrite").into_iter().map(|denied| denied.path));
}
