//! OpenCode's directories.
//!
//! Its cache, its snapshots and its temporary files are code that a later run executes, so a
//! confined launch gets its own of each.

use std::path::{Path, PathBuf};

use crate::fence::Kernel;
use crate::model::choice::{Gap, Permissions};
use crate::provision::NewFile;
use crate::runtime::{Confinement, Invocation, PlanContext, ProbeContext, Requirements};
use crate::sys::files::resolve;

const IGNORED: &str = "node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore\n";
const DATABASE: [&str; 2] = ["opencode.db", "opencode.db-wal"];

/// The user's own directories.
pub(super) struct Dirs {
    pub config: PathBuf,
    data: PathBuf,
    cache: PathBuf,
    pub state: PathBuf,
}

/// What a launch's own directories would be made from.
pub(super) struct Contents {
    /// The directory with the database of an earlier launch of its conversation.
    earlier_database: Option<PathBuf>,
    has_ignore_file: bool,
    /// The user's files to link to, each with its place.
    shared: Vec<(PathBuf, &'static str)>,
}

impl Dirs {
    pub fn of(context: &ProbeContext) -> Self {
        let dir = |variable, default| resolve(&context.dir(variable, default).join("opencode"));
        Self {
            config: dir("XDG_CONFIG_HOME", ".config"),
            data: dir("XDG_DATA_HOME", ".local/share"),
            cache: dir("XDG_CACHE_HOME", ".cache"),
            state: dir("XDG_STATE_HOME", ".local/state"),
        }
    }

    pub fn login(&self) -> PathBuf {
        resolve(&self.data.join("auth.json"))
    }

    /// What it has downloaded about providers and their models.
    pub fn catalogue(&self) -> PathBuf {
        self.cache.join("models.json")
    }

    pub fn trusted_files(&self, cwd: &Path) -> Vec<PathBuf> {
        let in_project = ["opencode.json", "opencode.jsonc", ".opencode"].map(|name| cwd.join(name));
        [self.config.clone(), self.cache.clone(), self.data.join("snapshot")].into_iter().chain(in_project).collect()
    }

    pub fn grant(&self, context: &ProbeContext, requirements: &mut Requirements) {
        requirements.login_dir = Some(self.data.clone());
        requirements.agent_writable = vec![context.state_dir()];
        // It saves a refreshed login in place, so the file alone is enough.
        requirements.agent_writable.extend(Some(self.login()).filter(|login| login.is_file()));
        let gaps = [Gap::AgentState].into_iter().chain(self.login().is_file().then_some(Gap::Credentials));
        requirements.gaps_in_one_layer.extend(gaps.clone());
        // Its file tools run in its own process.
        if context.request.permissions != Permissions::Deny {
            requirements.gaps.extend(gaps);
        }
    }

    pub fn contents(&self, context: &ProbeContext) -> Contents {
        let shared = [
            (self.login(), "data/opencode/auth.json"),
            (self.data.join("mcp-auth.json"), "data/opencode/mcp-auth.json"),
            (self.catalogue(), "cache/opencode/models.json"),
            (self.cache.join("bin/rg"), "cache/opencode/bin/rg"),
        ];
        Contents {
            earlier_database: context.earlier_state.map(|state| state.join("db")).filter(|dir| dir.is_dir()),
            has_ignore_file: self.config.join(".gitignore").symlink_metadata().is_ok(),
            shared: shared.into_iter().filter(|(target, _)| target.exists()).collect(),
        }
    }

    pub fn arrange(
        &self,
        context: &PlanContext,
        contents: &Contents,
        confinement: &Confinement,
        invocation: &mut Invocation,
    ) {
        let own = context.state_dir();
        let mut set =
            |name: &str, path: &Path| invocation.env.insert(name.to_owned(), path.to_string_lossy().into_owned());
        let scratch = context.scratch.filter(|_| confinement.spec().is_some());
        let earlier = contents.earlier_database.clone();
        if scratch.is_some() || earlier.is_some() {
            set("OPENCODE_DB", &own.join("db").join(DATABASE[0]));
            invocation.dirs.push(own.join("db"));
            let source = earlier.or(context.request.resume.as_ref().map(|_| self.data.clone()));
            invocation
                .copies
                .extend(source.iter().flat_map(|dir| DATABASE.map(|name| (dir.join(name), own.join("db").join(name)))));
        }
        if scratch.is_none() {
            return;
        }
        for (name, dir) in [("XDG_DATA_HOME", "data"), ("XDG_STATE_HOME", "state"), ("XDG_CACHE_HOME", "cache")] {
            set(name, &own.join(dir));
        }
        // It will not start without this, though it need not write there.
        invocation.dirs.push(self.config.clone());
        // It writes this file at its first start. It goes on if that is denied, but fails on a read-only mount.
        if !contents.has_ignore_file
            && confinement.spec().is_some_and(|spec| matches!(spec.kernel, Kernel::Mounts { .. }))
        {
            invocation.files.push(NewFile::text(self.config.join(".gitignore"), IGNORED.to_owned()));
        }

        let chosen =
            ["model.json", "kv.json"].map(|name| (self.state.join(name), own.join("state/opencode").join(name)));
        invocation.copies.extend(chosen);
        invocation.links.extend(contents.shared.iter().map(|(target, at)| (target.clone(), own.join(at))));
    }
}
