//! What lets the usual tools work inside the fence, where the user's home and `/tmp` cannot be written.

mod browser;
mod cache;
mod git;
mod proxy;
mod trust;

use std::path::{Path, PathBuf};

pub(crate) use self::cache::PackageCache;
use super::{NewFile, Provisions};
use crate::git::Repository;
use crate::model::{Env, var};
use crate::scratch::Scratch;

/// The variables that Muster gives to tool commands. None of them holds a secret.
#[derive(Debug, Default)]
pub(crate) struct ToolEnv {
    /// These replace the caller's.
    pub replaced: Env,
    /// These are lists of options, which follow the caller's.
    pub appended: Env,
    /// A directory for the front of `PATH`.
    bin: Option<PathBuf>,
}

/// Where a confined launch's tools run.
pub(crate) struct ToolSite<'a> {
    /// The caller's environment.
    pub env: &'a Env,
    pub scratch: &'a Scratch,
    pub repository: Option<&'a Repository>,
    /// Set if the launch may write in its project.
    pub cache: Option<&'a PackageCache>,
    /// Whether `[fence] sockets` names gpg's agent.
    pub has_gpg_agent: bool,
    pub proxy: Option<&'a crate::network::Settings>,
    /// What takes the place of the user's `.npmrc`, if that is hidden.
    pub npm_settings: Option<&'a str>,
}

impl ToolEnv {
    pub fn set(&mut self, name: &str, path: impl AsRef<Path>) {
        self.replaced.insert(name.to_owned(), path.as_ref().to_string_lossy().into_owned());
    }

    fn append(&mut self, name: &str, option: &str) {
        append_option(&mut self.appended, name, option);
    }

    /// A system property for every JVM.
    fn set_java_property(&mut self, name: &str, path: &Path) {
        // The JVM splits the variable at spaces. It knows both quotes, and no escapes.
        let option = format!("-D{name}={}", path.display()).replace('"', r#""'"'""#);
        self.append("JAVA_TOOL_OPTIONS", &format!("\"{option}\""));
    }

    /// The names of all that it changes, apart from `PATH`.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.replaced.keys().chain(self.appended.keys())
    }

    pub fn apply(&self, env: &mut Env) {
        env.extend(self.replaced.clone());
        for (name, option) in &self.appended {
            append_option(env, name, option);
        }
        if let Some(bin) = &self.bin {
            env.insert("PATH".into(), format!("{}:{}", bin.display(), var(env, "PATH").unwrap_or("/usr/bin:/bin")));
        }
    }

    /// Adds all that a confined launch needs, with the files that go with it.
    pub fn add_confined(&mut self, site: &ToolSite, provisions: &mut Provisions) {
        let temporary = site.scratch.temporary();
        // Neither zsh, for here-documents, nor Java reads TMPDIR.
        self.set("TMPPREFIX", temporary.join("zsh"));
        self.set_java_property("java.io.tmpdir", &temporary);
        if let Some(cache) = site.cache {
            cache.set_variables(self, site.scratch);
        }
        browser::add(site, self, provisions);
        git::add(site, self, provisions);
        trust::add(site, self, provisions);
        proxy::add(site, self, provisions);
        if let Some(text) = site.npm_settings {
            let path = site.scratch.bin().join(".npmrc");
            self.set("NPM_CONFIG_USERCONFIG", &path);
            provisions.files.push(NewFile::text(path, text.to_owned()));
        }
        if site.has_gpg_agent
            && let Ok(gpg) = which::which_in("gpg", var(site.env, "PATH"), "/")
        {
            let values = [("gpg", &*gpg), ("users_home", Path::new(var(site.env, "GNUPGHOME").unwrap_or_default()))];
            provisions.files.push(self.add_program(site, "gpg", &values, include_str!("gpg.sh")));
        }
        if cfg!(target_os = "macos") {
            // The cache of Apple's shims, such as /usr/bin/git. It decides which program they run, so the user's own
            // stays read-only.
            self.set("xcrun_db", temporary.join("xcrun_db"));
            let values = [("mktemp", Path::new("/usr/bin/mktemp"))];
            provisions.files.push(self.add_program(site, "mktemp", &values, include_str!("mktemp.sh")));
        }
        if let Some(bin) = self.bin.clone() {
            self.keep_path_in_login_shells(&bin, site, provisions);
        }
    }

    /// Puts a script on `PATH` as `name`. It carries its `values`, since tools often clear the environment.
    fn add_program(&mut self, site: &ToolSite, name: &str, values: &[(&str, &Path)], script: &str) -> NewFile {
        let bin = self.bin.insert(site.scratch.bin());
        NewFile::program(bin.join(name), format!("#!/bin/sh\n{}{script}", assignments(values)))
    }

    /// Some agents run each command in a login shell, and `/etc/profile` may set `PATH` anew.
    fn keep_path_in_login_shells(&mut self, bin: &Path, site: &ToolSite, provisions: &mut Provisions) {
        let of_caller = |name| Path::new(var(site.env, name).unwrap_or_default());
        let values = [("muster_bin", bin), ("muster_path", of_caller("PATH")), ("muster_next", of_caller("BASH_ENV"))];
        let path = bin.join(".bash_env");
        self.set("BASH_ENV", &path);
        provisions.files.push(NewFile::text(path, assignments(&values) + include_str!("bash_env.sh")));
    }
}

fn append_option(env: &mut Env, name: &str, option: &str) {
    let joined = var(env, name).map_or_else(|| option.to_owned(), |before| format!("{before} {option}"));
    env.insert(name.to_owned(), joined);
}

/// Shell code that sets each variable.
fn assignments(values: &[(&str, &Path)]) -> String {
    values.iter().map(|(name, value)| format!("{name}={}\n", single_quoted(&value.to_string_lossy()))).collect()
}

/// One word for a shell. Git reads `GIT_CONFIG_PARAMETERS` in this form too, and in no other.
fn single_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn mktemp_is_always_given_a_template() {
        let passed = |args: &[&str]| {
            let mut shell = std::process::Command::new("/bin/sh");
            shell.args(["-c", include_str!("mktemp.sh"), "mktemp"]).args(args);
            String::from_utf8(shell.env("mktemp", "printf").env("TMPDIR", "/t").output().unwrap().stdout).unwrap()
        };
        assert_eq!(passed(&[]), "/t/tmp.XXXXXXXXXX");
        assert_eq!(passed(&["-t", "my name"]), "/t/my name.XXXXXXXXXX");
        assert_eq!(passed(&["own.XXX"]), "own.XXX");
    }
}
