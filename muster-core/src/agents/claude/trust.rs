//! `--trust`: answers Claude Code's question about a folder before it is asked.

use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::config_dir::ConfigDir;
use super::settings::Settings;
use crate::error::{Error, ErrorContext, ErrorKind, Result, Tolerate, Trace};
use crate::runtime::ProbeContext;
use crate::runtime::setup::read_or_null;
use crate::sys::files::{private_dir, read_untrusted, replace, resolve};

/// Claude Code takes a lock that has not been touched for this long to be abandoned.
const STALE_LOCK: Duration = Duration::from_secs(10);

/// The folder to trust. Refuses if that would let this launch run the folder's own code.
pub(super) fn folder(context: &ProbeContext, settings: &Settings) -> Result<PathBuf> {
    let with_hooks =
        settings.project.iter().filter(|file| !file.values["hooks"].is_null()).map(|file| file.path.clone());
    let mut with_commands = with_hooks.chain([context.cwd.join(".mcp.json")].into_iter().filter(|file| file.exists()));
    if let Some(file) = with_commands.next().filter(|_| !context.is_sealed() && !context.request.sandbox.confines()) {
        return Err(Error::refused(
            format!("trusting {} would run the commands in {}, unconfined", context.cwd.display(), file.display()),
            "Start `claude` there once and answer its question yourself, or use a sealed level such as `work`.",
        ));
    }
    Ok(own_folder(context))
}

/// A private repository is a project of its own to Claude Code. It gets the trust that its checkout has, as a linked
/// worktree does.
pub(super) fn inherited(context: &ProbeContext, config: &ConfigDir) -> Option<PathBuf> {
    let checkout = context.repository?.lender.as_ref()?;
    let state = read_or_null(&config.state_file);
    let is_trusted = |dir: &Path| state["projects"][&*dir.to_string_lossy()]["hasTrustDialogAccepted"] == true;
    is_trusted(checkout).then(|| own_folder(context))
}

fn own_folder(context: &ProbeContext) -> PathBuf {
    let private = context.repository.filter(|repository| repository.lender.is_some());
    private.map_or_else(|| context.project(), |repository| repository.top.clone())
}

pub(super) async fn grant(config: &ConfigDir, folder: &Path) -> Result<()> {
    let path = &config.state_file;
    let folder = folder.to_string_lossy();
    if read_or_null(path)["projects"][&*folder]["hasTrustDialogAccepted"] == true {
        return Ok(());
    }
    path.parent().map(private_dir).transpose()?;
    let _lock_guard = Lock::take(path.with_added_extension("lock")).await?;
    let mut state = match read_untrusted(path) {
        Err(cause) if cause.kind() == NotFound => Some(json!({})),
        text => serde_json::from_str::<Value>(&text.context(format_args!("read {}", path.display()))?).ok(),
    };
    let project = ["projects", &folder]
        .into_iter()
        .fold(state.as_mut(), |table, key| Some(table?.as_object_mut()?.entry(key).or_insert(json!({}))));
    let Some(Value::Object(project)) = project else {
        return Err(Error::new(ErrorKind::Config, format!("{} is not as Claude Code writes it", path.display()))
            .with_cure("It was left as it is. Start `claude` by hand to repair it."));
    };
    project.insert("hasTrustDialogAccepted".into(), true.into());
    replace(&resolve(path), &serde_json::to_vec_pretty(&state).context("describe the trust")?)
}

/// The lock that Claude Code itself takes on its state file: a directory.
struct Lock(PathBuf);

impl Lock {
    async fn take(path: PathBuf) -> Result<Self> {
        loop {
            match std::fs::create_dir(&path) {
                Err(cause) if cause.kind() == AlreadyExists => {}
                made => return made.context(format_args!("create {}", path.display())).map(|()| Self(path)),
            }
            if path
                .metadata()
                .and_then(|lock| lock.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > STALE_LOCK))
            {
                std::fs::remove_dir(&path).tolerate(NotFound).context(format_args!("remove {}", path.display()))?;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Claude Code may have taken it for stale, and removed it.
        std::fs::remove_dir(&self.0).tolerate(NotFound).or_trace("release the lock");
    }
}
