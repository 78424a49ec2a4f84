//! Why a path can or cannot be written inside the fence.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Plan;
use crate::fence::HARMLESS_DEVICES;
use crate::model::Env;
use crate::model::choice::{Gap, Level};
use crate::runtime::CommandSpec;
use crate::sys::files::resolve;
use crate::sys::paths::Home;

/// As many links as the kernel follows in one path.
const MOST_LINKS: usize = 40;

/// Whether a path can be written inside the fence, and why.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The path, with its links resolved.
    pub path: PathBuf,
    /// The level that this holds for.
    pub level: Level,
    /// Whether the fence lets a tool command write it.
    pub writable: bool,
    /// For a socket: whether a tool command can connect to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reachable: Option<bool>,
    /// Why.
    pub reason: String,
    /// What would grant it, if anything would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
}

enum Verdict {
    Granted(PathBuf),
    Device,
    ReadOnly(PathBuf),
    Musters,
    Hidden(PathBuf),
    NotGranted,
}

/// `plan` is that of a tool command at `level`. `at_work` is its plan at the level `work`, if there can be one.
pub(crate) fn explain(plan: &Plan, at_work: Option<&Plan>, home: &Home, level: Level, path: &Path) -> Explanation {
    let CommandSpec { cwd, env, .. } = &plan.command_spec;
    let path = destination(&cwd.join(path));
    if path.metadata().is_ok_and(|found| found.file_type().is_socket()) {
        let (reachable, reason, cure) = judge_socket(plan, home, env, &path);
        return Explanation { path, level, writable: reachable, reachable: Some(reachable), reason, cure };
    }
    let own = judge(plan, home, &path);
    let writable = matches!(own, Verdict::Granted(_) | Verdict::Device);
    let verdict = at_work.filter(|_| !writable).map_or(own, |plan| judge(plan, home, &path));
    let not_granted = format!("the level `{level}` does not grant it");
    let (reason, cure) = match verdict {
        Verdict::Granted(_) if !writable => (not_granted, Some("Use `--level work`.".to_owned())),
        Verdict::Granted(root) => {
            let repository = plan.preparation.provisions.repository.as_ref();
            let what = match () {
                () if root == *cwd => "the working directory",
                () if repository.is_some_and(|found| root.starts_with(&found.common_dir)) => "what git needs to commit",
                () if root.starts_with(home.path()) => "the project's package cache",
                () => "named by `--writable` or in `[fence] writable`",
            };
            (format!("it is within {}, which is {what}", root.display()), None)
        }
        Verdict::Device => ("it is a harmless device".to_owned(), None),
        Verdict::ReadOnly(file) => (
            format!("{} could make a later, unconfined program run code, so it is read-only", file.display()),
            Some("Change it from outside the fence.".to_owned()),
        ),
        Verdict::Musters => ("Muster's home is never writable".to_owned(), None),
        Verdict::Hidden(dir) => (
            format!("{} is hidden", dir.display()),
            Some("Take it out of `[fence] hide`; for a socket, name it in `[fence] sockets`.".to_owned()),
        ),
        Verdict::NotGranted => {
            let dir = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
            let start = if level == Level::Read { "Use `--level work`, and" } else { "To grant it," };
            let cure = format!(
                "{start} add {} to `writable` under [fence] in config.toml. For one launch, pass it as `--writable`.",
                serde_json::json!(dir)
            );
            (format!("{not_granted}; temporary files belong in $TMPDIR"), Some(cure))
        }
    };
    Explanation { path, level, writable, reachable: None, reason, cure }
}

/// Whether a command can connect, why, and what would let it.
fn judge_socket(plan: &Plan, home: &Home, env: &Env, socket: &Path) -> (bool, String, Option<String>) {
    let spec = plan.command_spec.confinement.spec().expect("a tool command is planned inside Muster's fence");
    if spec.sockets.iter().any(|named| socket.starts_with(named)) {
        return (true, "it is named in `[fence] sockets`".to_owned(), None);
    }
    let reason = match judge(plan, home, socket) {
        Verdict::Hidden(dir) => format!("{} is hidden", dir.display()),
        Verdict::Musters => "Muster's home is hidden".to_owned(),
        _ if spec.kernel.gaps().contains(&Gap::UnixSockets) => {
            return (true, "this kernel cannot close it, which is the gap `unix-sockets`".to_owned(), None);
        }
        _ => "the fence closes the sockets of outside programs".to_owned(),
    };
    // Such a path changes at each login, so a name serves better.
    let holds_it = |value: &str| value.starts_with('/') && resolve(Path::new(value)) == socket;
    let name = match env.iter().find(|(_, value)| holds_it(value)) {
        Some((name, _)) if name == "SSH_AUTH_SOCK" => "ssh-agent".to_owned(),
        Some((name, _)) => format!("${name}"),
        None if socket.ends_with("S.gpg-agent") => "gpg-agent".to_owned(),
        None => socket.to_string_lossy().into_owned(),
    };
    (
        false,
        reason,
        Some(format!("To open it, add {} to `sockets` under [fence] in config.toml.", serde_json::json!(name))),
    )
}

/// Where a write to `path` lands, even through a link to something that is not there yet.
fn destination(path: &Path) -> PathBuf {
    let follow = |path: &PathBuf| Some(resolve(&path.parent()?.join(path.read_link().ok()?)));
    std::iter::successors(Some(resolve(path)), follow).take(MOST_LINKS).last().unwrap_or_default()
}

fn judge(plan: &Plan, home: &Home, path: &Path) -> Verdict {
    let spec = plan.command_spec.confinement.spec().expect("a tool command is planned inside Muster's fence");
    let nearest = |dirs: &[PathBuf]| {
        dirs.iter().filter(|dir| path.starts_with(dir)).max_by_key(|dir| dir.as_os_str().len()).cloned()
    };
    let exception = |dirs: &[PathBuf]| nearest(dirs).filter(|dir| spec.kernel.makes_exceptions() && dir.exists());
    let hidden = exception(&spec.hidden);
    let granted = nearest(&spec.outer.writable)
        .filter(|root| hidden.as_ref().is_none_or(|hidden| root.starts_with(hidden) && root != hidden));
    match (granted, hidden) {
        (Some(root), _) => exception(&spec.read_only).map_or(Verdict::Granted(root), Verdict::ReadOnly),
        _ if HARMLESS_DEVICES.iter().any(|device| path.starts_with(device)) => Verdict::Device,
        _ if path.starts_with(home.path()) => Verdict::Musters,
        (None, hidden) => hidden.map_or(Verdict::NotGranted, Verdict::Hidden),
    }
}
