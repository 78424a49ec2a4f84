//! The outside sockets that `[fence] sockets` names.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::config::SocketName;
use crate::model::text::output_tail;
use crate::model::{Env, var};
use crate::sys::command::run_with_timeout;
use crate::sys::files::expand_tilde;
use crate::sys::paths::user_home;

/// The resolved paths that `name` stands for, or else what is missing and what to do about it.
pub(crate) fn locate(name: &SocketName, env: &Env) -> Result<Vec<PathBuf>, Missing> {
    let home = user_home(env);
    let path = match name {
        SocketName::Path(path) => path.expanded(home.as_deref()),
        SocketName::Variable { name, below } => {
            let unset = || Missing { what: format!("the socket in ${name}"), cure: format!("Set {name}.") };
            // A value such as DOCKER_HOST's is an address.
            let value = var(env, name).map(|value| value.strip_prefix("unix://").unwrap_or(value)).ok_or_else(unset)?;
            expand_tilde(Path::new(value), home.as_deref()).components().chain(below.components()).collect()
        }
        SocketName::GpgAgent => return gpg_agent(env),
    };
    match path.canonicalize() {
        Ok(real) if path.is_absolute() => Ok(vec![real]),
        _ => Err(Missing {
            what: format!("the socket {}", path.display()),
            cure: "Start the program that listens there, and launch again.".to_owned(),
        }),
    }
}

pub(crate) struct Missing {
    pub what: String,
    pub cure: String,
}

/// gpg starts its agent when it needs one, but cannot do that inside the fence.
fn gpg_agent(env: &Env) -> Result<Vec<PathBuf>, Missing> {
    let gpgconf = |args: &[&str]| {
        run_with_timeout(Command::new("gpgconf").args(args).env_clear().envs(env).current_dir("/")).map_err(|said| {
            Missing {
                what: "the socket of gpg-agent".to_owned(),
                cure: format!("See that `gpgconf {}` works. It said: {}", args.join(" "), output_tail(&said)),
            }
        })
    };
    gpgconf(&["--launch", "gpg-agent"])?;
    let agent = PathBuf::from(gpgconf(&["--list-dirs", "agent-socket"])?);
    // From GnuPG 2.4 on, the public keys may be behind a daemon too.
    let has_keyboxd = crate::sys::paths::user_dir(env, "GNUPGHOME", ".gnupg").join("public-keys.d").is_dir();
    if has_keyboxd {
        gpgconf(&["--launch", "keyboxd"])?;
    }
    Ok([agent.with_file_name("S.keyboxd"), agent].iter().filter_map(|path| path.canonicalize().ok()).collect())
}
