//! Finding installed hosts on `PATH`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::Installed;
use crate::host::description::is_name;
use crate::host::{Host, HostError};

const PREFIX: &str = "muster-host-";

/// The host that `muster-host-NAME` serves, if that is on `env`'s `PATH`.
pub(crate) async fn find(name: &str, env: &BTreeMap<String, String>) -> Result<Option<Arc<dyn Host>>, HostError> {
    let name = name.to_ascii_lowercase();
    let Some(program) = locate(&name, env) else { return Ok(None) };
    let mut host = Installed::load(program, env).await?;
    // A record keeps the host's name, and that must lead back to this executable.
    if host.description.name != name {
        let (program, called) = (host.program.display(), &host.description.name);
        let message = format!("the installed host {program} calls itself {called:?}; rename the file or the host");
        return Err(HostError::Failed(message));
    }
    // Putting a file on PATH does not change what `auto` picks.
    host.description.rank = None;
    Ok(Some(Arc::new(host)))
}

/// The names of the installed hosts, in order. It runs none of them.
pub(crate) fn names(env: &BTreeMap<String, String>) -> Vec<String> {
    let files = directories(env).filter_map(|dir| dir.read_dir().ok()).flatten().flatten();
    let names = files.filter_map(|file| Some(file.file_name().to_str()?.strip_prefix(PREFIX)?.to_owned()));
    names.collect::<BTreeSet<_>>().into_iter().filter(|name| locate(name, env).is_some()).collect()
}

fn locate(name: &str, env: &BTreeMap<String, String>) -> Option<PathBuf> {
    if !is_name(name) {
        return None;
    }
    directories(env).find_map(|dir| which::which(dir.join(format!("{PREFIX}{name}"))).ok())
}

/// The absolute entries of `PATH`. A relative one would let the project that an agent works in supply a host.
fn directories(env: &BTreeMap<String, String>) -> impl Iterator<Item = PathBuf> {
    env.get("PATH").into_iter().flat_map(std::env::split_paths).filter(|dir| dir.is_absolute())
}
