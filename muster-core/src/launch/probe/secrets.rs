//! What `--hide-secrets` hides from one launch.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use glob::Pattern;

use crate::fence::secrets::{holds_secret, is_secret_variable};
use crate::fence::ssh::include_patterns;
use crate::identity::Identity;
use crate::launch::LaunchEnv;
use crate::model::{Env, var};
use crate::network::PROXY_VARIABLES;
use crate::runtime::{ModelAccess, PlanContext, Runtime, SecretStore};
use crate::sys::files::{expand_tilde, list_dir, read_untrusted, resolve};
use crate::sys::paths::user_dir;

/// Each line is a path in the user's home. With `?` in front, it is hidden only if it seems to hold a key.
const STORES: &str = include_str!("secrets.txt");
/// The variables that move one of those paths, or a directory above.
const MOVED: [(&str, &str); 19] = [
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("XDG_CACHE_HOME", ".cache"),
    ("AWS_SHARED_CREDENTIALS_FILE", ".aws"),
    ("AZURE_CONFIG_DIR", ".azure"),
    ("CARGO_HOME", ".cargo"),
    ("CLOUDSDK_CONFIG", ".config/gcloud"),
    ("DOCKER_CONFIG", ".docker"),
    ("GH_CONFIG_DIR", ".config/gh"),
    ("GNUPGHOME", ".gnupg"),
    ("GRADLE_USER_HOME", ".gradle"),
    ("HF_HOME", ".cache/huggingface"),
    ("HISTFILE", ".bash_history"),
    ("KUBECONFIG", ".kube"),
    ("NETRC", ".netrc"),
    ("NPM_CONFIG_USERCONFIG", ".npmrc"),
    ("PIP_CONFIG_FILE", ".config/pip/pip.conf"),
    ("ZDOTDIR", ""),
];
/// What ssh needs in order to use a key that its agent holds.
const PUBLIC_IN_SSH: [&str; 5] = ["*.pub", "*/*.pub", "config", "known_hosts*", "allowed_signers"];

/// Every path has its links resolved.
#[derive(Default)]
pub(crate) struct Secrets {
    /// The paths that are hidden from the whole launch. Some do not exist yet.
    pub paths: Vec<PathBuf>,
    /// The agent's own, which its process needs.
    pub own_paths: Vec<PathBuf>,
    /// Those of both lists that exist.
    pub present: Vec<PathBuf>,
    /// What stays readable inside them.
    pub exceptions: Vec<PathBuf>,
    pub variables: Vec<String>,
    pub own_variables: Vec<String>,
    /// The user's npm settings without their keys, if they are hidden.
    pub npm_settings: Option<String>,
}

impl Secrets {
    pub fn probe(
        env: LaunchEnv,
        context: &PlanContext,
        runtime: &dyn Runtime,
        access: &ModelAccess,
        identity: Option<&Identity>,
    ) -> Self {
        let revealed = &context.request.restrictions.reveal;
        let is_own = |name: &str| {
            // Without an allow-list, the agent reaches its model through the user's proxy.
            let is_route = runtime.account().is_some()
                && context.request.restrictions.allow_hosts.is_none()
                && PROXY_VARIABLES.iter().any(|known| known.eq_ignore_ascii_case(name));
            is_route || access.needs_variable(name)
        };
        // Git refuses to run if one of the settings that `GIT_CONFIG_COUNT` counts is missing.
        let has_hidden_setting = context.env.iter().any(|(name, value)| {
            name.starts_with("GIT_CONFIG_") && name != "GIT_CONFIG_PARAMETERS" && is_secret_variable(name, value)
        });
        let is_hidden = |(name, value): &(&String, &String)| {
            (is_secret_variable(name, value) || (has_hidden_setting && *name == "GIT_CONFIG_COUNT"))
                && !revealed.contains(name)
        };
        let (own_variables, variables): (Vec<_>, Vec<_>) =
            context.env.iter().filter(is_hidden).partition(|(name, _)| is_own(name));
        // A variable such as GOOGLE_APPLICATION_CREDENTIALS names the file that has the key.
        let named_files = |variables: &[(&String, &String)]| -> Vec<SecretStore> {
            let paths = variables.iter().map(|(_, value)| PathBuf::from(value));
            paths.filter(|path| path.is_absolute() && path.is_file()).map(SecretStore::Always).collect()
        };

        let own = runtime.secret_stores(context.env).into_iter().chain(named_files(&own_variables));
        let own = found(own.chain(access.files.iter().cloned().map(SecretStore::Always)));
        let mut all: Vec<SecretStore> = named_files(&variables);
        all.extend(identity.map(|identity| SecretStore::Always(identity.token_file())));
        // An identity or a variable may lead an agent away from the user's usual login.
        let only_home: Env = env
            .variables
            .iter()
            .filter(|(name, _)| *name == "HOME")
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        for variables in [&only_home, env.variables] {
            all.extend(usual_stores(variables));
            all.extend(env.runtimes.iter().flat_map(|runtime| runtime.secret_stores(variables)));
        }
        let ssh = context.user_home.join(".ssh");
        let public = public_in_ssh(&ssh, context.user_home);
        let is_linked_key = |path: &PathBuf| path.is_symlink() && path.is_file() && !public.contains(path);
        all.extend(list_dir(&ssh).into_iter().filter(is_linked_key).map(SecretStore::Always));

        let revealed_paths: Vec<PathBuf> =
            revealed.iter().map(Path::new).filter(|path| path.is_absolute()).map(resolve).collect();
        let is_kept = |path: &PathBuf| !revealed_paths.iter().any(|revealed| path.starts_with(revealed));
        let is_owned = |path: &PathBuf| own.iter().any(|own| own.starts_with(path) || path.starts_with(own));
        let paths: Vec<PathBuf> = found(all).into_iter().filter(|path| is_kept(path) && !is_owned(path)).collect();
        let own_paths: Vec<PathBuf> = own.iter().filter(|path| is_kept(path)).cloned().collect();
        // A link there must be put back too, and not only what it leads to.
        let public =
            public.iter().flat_map(|path| [resolve(&ssh).join(path.strip_prefix(&ssh).unwrap_or(path)), resolve(path)]);
        let npm_file = resolve(&user_dir(context.env, "NPM_CONFIG_USERCONFIG", ".npmrc"));
        let without_keys =
            |text: String| text.lines().filter(|line| !holds_secret(line)).map(|line| format!("{line}\n")).collect();
        let names = |variables: Vec<(&String, _)>| variables.into_iter().map(|(name, _)| name.clone()).collect();
        Self {
            present: paths.iter().chain(&own_paths).filter(|path| path.exists()).cloned().collect(),
            npm_settings: read_untrusted(&npm_file).ok().filter(|_| paths.contains(&npm_file)).map(without_keys),
            exceptions: public.chain(revealed_paths.iter().cloned()).collect(),
            variables: names(variables),
            own_variables: names(own_variables),
            paths,
            own_paths,
        }
    }
}

/// The files in `ssh` that are not secret, with those that its config includes, and the links to an agent's socket.
fn public_in_ssh(ssh: &Path, user_home: &Path) -> Vec<PathBuf> {
    let config = read_untrusted(&ssh.join("config")).unwrap_or_default();
    let included =
        config.lines().flat_map(include_patterns).map(|pattern| expand_tilde(pattern.as_ref(), Some(user_home)));
    let below = included.filter_map(|path| Some(ssh.join(path).strip_prefix(ssh).ok()?.to_string_lossy().into_owned()));
    let dir = Pattern::escape(&ssh.to_string_lossy());
    let patterns = PUBLIC_IN_SSH.map(str::to_owned).into_iter().chain(below);
    let files = patterns.filter_map(|pattern| glob::glob(&format!("{dir}/{pattern}")).ok()).flatten().flatten();
    let is_socket =
        |path: &PathBuf| path.is_symlink() && path.metadata().is_ok_and(|found| found.file_type().is_socket());
    files.chain(list_dir(ssh).into_iter().filter(is_socket)).collect()
}

fn usual_stores(env: &Env) -> Vec<SecretStore> {
    let mut stores = Vec::new();
    for line in STORES.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let path = Path::new(line.trim_start_matches('?'));
        let store = if line.starts_with('?') { SecretStore::Settings } else { SecretStore::Always };
        stores.push(store(user_dir(env, "HOME", "").join(path)));
        for (variable, usual) in MOVED.into_iter().filter(|(name, _)| *name != "ZDOTDIR" || line.starts_with(".z")) {
            let Some((places, below)) = var(env, variable).zip(path.strip_prefix(usual).ok()) else { continue };
            let places =
                places.split(':').map(Path::new).filter(|place| place.is_absolute() && !place.starts_with("/dev"));
            stores.extend(places.map(|place| store(place.components().chain(below.components()).collect())));
        }
    }
    stores
}

/// The paths of the stores to hide, with none inside another.
fn found(stores: impl IntoIterator<Item = SecretStore>) -> Vec<PathBuf> {
    let path = |store| match store {
        SecretStore::Always(path) => Some(resolve(&path)),
        SecretStore::Settings(path) => {
            read_untrusted(&path).is_ok_and(|text| holds_secret(&text)).then(|| resolve(&path))
        }
    };
    // People turn a history off by linking it to /dev/null.
    let mut paths: Vec<PathBuf> =
        stores.into_iter().filter_map(path).filter(|path| !path.starts_with("/dev")).collect();
    paths.sort_unstable();
    paths.dedup_by(|path, before| path.starts_with(before));
    paths
}
