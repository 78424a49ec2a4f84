//! The user's set-up of a built-in agent, and what a launch keeps of it.
//!
//! The agent's commands can write whatever it can, and much of its directory is code that later runs execute. So at
//! any level but `normal` it gets a home of its own in scratch, with links to the user's files and a copy of their
//! settings. Only its conversations and its login are written in the real one.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{BuiltIn, Details, env_file};
use crate::error::{Error, Result};
use crate::model::choice::{Gap, Permissions};
use crate::model::record::Dropped;
use crate::model::var;
use crate::provision::NewFile;
use crate::runtime::setup::{self, UNSEAL};
use crate::runtime::{Invocation, ModelAccess, ProbeContext, Requirements, Tools};
use crate::sys::files::{list_dir, read_untrusted, resolve};

const SETTINGS: &str = "settings.json";

pub(crate) struct Setup<'a> {
    pub context: &'a ProbeContext<'a>,
    agent: &'a BuiltIn,
    /// The agent's real directory.
    pub dir: PathBuf,
    /// The user's settings, as the launch will have them.
    pub settings: Value,
    /// The project's settings files that the agent will load.
    pub project: Vec<(PathBuf, Value)>,
    pub invocation: Invocation,
    left_out: Vec<&'static str>,
}

impl<'a> Setup<'a> {
    pub(super) fn read(context: &'a ProbeContext<'a>, agent: &'a BuiltIn) -> Result<Self> {
        let dir = agent.layout.real_dir(context);
        let read = |path: &Path| match Self::read_json(path) {
            // At `normal` the agent reads its own files, and says itself what is wrong with them.
            Err(_) if !context.has_policy() => Ok(json!({})),
            read => read,
        };
        let settings = read(&dir.join(SETTINGS))?;
        let mut project = Vec::new();
        for top in context.project_dirs() {
            for path in agent.layout.project_settings.iter().map(|name| top.join(name)) {
                if path.is_file() && resolve(&path) != resolve(&dir.join(SETTINGS)) {
                    project.push((path.clone(), read(&path)?));
                }
            }
        }
        Ok(Self { context, agent, dir, settings, project, invocation: Invocation::default(), left_out: Vec::new() })
    }

    /// A file of JSON with comments. One that is missing is an empty object.
    pub fn read_json(path: &Path) -> Result<Value> {
        let text = setup::read_settings(path)?.unwrap_or_default();
        match jsonc_parser::parse_to_serde_value::<Value>(&text, &Default::default()) {
            Ok(values @ Value::Object(_)) => Ok(values),
            Ok(Value::Null) => Ok(json!({})),
            Ok(_) => Err(setup::unreadable(path, Some(1), "it is not a JSON object")),
            Err(cause) => Err(setup::unreadable(path, Some(cause.line_display()), "it is not JSON")),
        }
    }

    pub fn program(&self) -> Result<PathBuf> {
        self.context.program(self.agent.name, self.agent.how_to_install)
    }

    pub fn add_args(&mut self, args: &[&str]) {
        self.invocation.args.extend(args.iter().map(|&arg| arg.to_owned()));
    }

    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.invocation.env.insert(name.to_owned(), value.to_owned());
    }

    /// Whether the level approves whatever it asks.
    pub fn approves_all(&self) -> bool {
        let request = self.context.request;
        request.permissions == Permissions::Bypass
            || (request.permissions == Permissions::Auto && request.sandbox.confines())
    }

    /// Whether one of `names` is set in the environment, or in a `.env` file that the agent may load.
    pub fn has_variable(&self, names: &[&str]) -> bool {
        let mut files = self.project_env_files().into_iter().chain(self.own_env_files());
        names.iter().any(|name| var(self.context.env, name).is_some())
            || files.any(|file| env_file::first_set(&file, names).is_some())
    }

    /// The variable's value in the environment, or in one of the user's own `.env` files.
    pub fn own_variable(&self, name: &str) -> Option<String> {
        let in_files = || self.own_env_files().iter().find_map(|file| env_file::value(file, name));
        var(self.context.env, name).map(str::to_owned).or_else(in_files)
    }

    /// What every such agent needs: its keys in `variables`, the gateways that `routes` name, and the user's proxy.
    pub fn access(&self, variables: &[&str], routes: &[&str]) -> ModelAccess {
        let mut access = ModelAccess::default();
        access.add_variables(variables);
        access.endpoints.extend(routes.iter().filter_map(|name| self.own_variable(name)));
        access.proxy.extend(self.settings["proxy"].as_str().map(|url| ("HTTPS_PROXY".to_owned(), url.to_owned())));
        access
    }

    /// The user's `~/.env` is the agent's own only if it has one of the agent's keys.
    pub(super) fn add_env_file(&self, access: &mut ModelAccess) {
        let file = self.context.user_home.join(".env");
        if env_file::names(&file).iter().any(|name| access.needs_variable(name)) {
            access.files.push(file);
        }
    }

    /// Takes the user's proxy out of the settings. The agent uses the launch's, which goes through the user's.
    pub(super) fn forget_own_proxy(&mut self) {
        if let Some(settings) = self.settings.as_object_mut() {
            settings.shift_remove("proxy");
        }
    }

    /// Takes the key at `pointer` out of the user's settings, and says so.
    pub fn drop_setting(&mut self, pointer: &str, what: &str, cure: &str) {
        if self.settings.pointer(pointer).is_some_and(is_set) {
            self.invocation.dropped.push(Dropped::new(what, self.dir.join(SETTINGS), cure));
        }
        let (table, key) = pointer.rsplit_once('/').unwrap_or_default();
        if let Some(Value::Object(table)) = self.settings.pointer_mut(table) {
            table.shift_remove(key);
        }
    }

    /// Drops the user's key at `pointer`, and lists the project's as dropped. The caller must turn the project's off.
    pub fn seal_off(&mut self, pointer: &str, what: &str) {
        self.drop_setting(pointer, what, UNSEAL);
        let files = self.project.iter().filter(|(_, values)| values.pointer(pointer).is_some_and(is_set));
        self.invocation.dropped.extend(files.map(|(path, _)| Dropped::new(what, path, UNSEAL)));
    }

    /// Keeps an entry of the agent's directory from the launch, and says so.
    pub fn leave_out(&mut self, entry: &'static str, what: &str) {
        let path = self.dir.join(entry);
        if path.is_file() || !list_dir(&path).is_empty() {
            self.invocation.dropped.push(Dropped::new(what, path, UNSEAL));
        }
        self.left_out.push(entry);
    }

    /// Lists the hooks and MCP servers of its extensions as dropped. The caller must turn them off.
    pub fn note_extensions(&mut self) {
        for extension in list_dir(&self.dir.join("extensions")) {
            let is_manifest = |path: &PathBuf| path.to_string_lossy().ends_with("-extension.json");
            let manifest =
                list_dir(&extension).into_iter().find(is_manifest).and_then(|path| Self::read_json(&path).ok());
            let has_code =
                manifest.is_some_and(|manifest| is_set(&manifest["mcpServers"]) || is_set(&manifest["hooks"]));
            if has_code || extension.join("hooks").is_dir() {
                self.invocation.dropped.push(Dropped::new("an extension's hooks and MCP servers", extension, UNSEAL));
            }
        }
    }

    /// Sets a key of the user's settings, whatever is in its way.
    pub fn set(&mut self, keys: &[&str], value: Value) {
        let place = keys.iter().fold(&mut self.settings, |table, key| {
            if !table.is_object() {
                *table = json!({});
            }
            &mut table[key]
        });
        *place = value;
    }

    /// The arguments that admit no MCP server but the launch's own.
    pub fn only_own_servers(&self, flag: &str) -> Vec<String> {
        // An empty list would admit all.
        let none = self.context.request.id.to_string();
        let names = self.context.mcp.iter().map(|relay| &relay.name).chain([&none]);
        names.map(|name| format!("{flag}={name}")).collect()
    }

    /// The error for what a project has, and the agent cannot be kept from using.
    pub fn refusal(&self, what: &str, file: &Path, cure: &str) -> Error {
        let message = format!("{} has {what}, and {} has no switch to ignore that", file.display(), self.agent.title);
        Error::refused(message, cure)
    }

    /// Refuses a project whose settings have one of these keys.
    pub fn refuse_project_keys(&self, pointers: &[&str], cure: &str) -> Result<()> {
        for (path, values) in &self.project {
            if let Some(pointer) = pointers.iter().find(|pointer| values.pointer(pointer).is_some_and(is_set)) {
                return Err(self.refusal(&format!("`{}`", pointer[1..].replace('/', ".")), path, cure));
            }
        }
        Ok(())
    }

    /// Refuses a project whose `.env` file would send the prompt and the user's key elsewhere.
    pub fn refuse_project_route(&self, names: &[&str]) -> Result<()> {
        let proxies = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
        let unset = names.iter().copied().chain(proxies).filter(|name| var(self.context.env, name).is_none());
        let unset: Vec<&str> = unset.collect();
        let found =
            self.project_env_files().into_iter().find_map(|file| Some((env_file::first_set(&file, &unset)?, file)));
        found.map_or(Ok(()), |(name, file)| {
            let cure = format!("Export {name} yourself, which wins over the file, or use `--level normal`.");
            Err(self.refusal(&format!("the variable {name}"), &file, &cure))
        })
    }

    fn own_env_files(&self) -> [PathBuf; 2] {
        [self.dir.join(".env"), self.context.user_home.join(".env")]
    }

    fn project_env_files(&self) -> Vec<PathBuf> {
        let dirs = self.context.cwd.ancestors().take_while(|dir| *dir != self.context.user_home);
        dirs.flat_map(|dir| [dir.join(self.agent.layout.dir).join(".env"), dir.join(".env")]).collect()
    }

    pub(super) fn finish(mut self, program: PathBuf) -> (Requirements, Invocation) {
        let (context, layout) = (self.context, &self.agent.layout);
        let mut requirements = Requirements {
            program,
            tools: Tools::Shared,
            login_dir: Some(self.dir.clone()),
            agent_writable: layout.state.iter().map(|name| resolve(&self.dir.join(name))).collect(),
            gaps: vec![Gap::AgentState],
            ..Requirements::default()
        };
        if context.has_policy() || context.request.sandbox.confines() {
            self.make_home(&mut requirements);
        }
        let model = context.request.model_name().map(|model| format!("--model={model}"));
        self.invocation.args.extend(model);
        let details = Details { model: None, login_advice: self.agent.login.advice.to_owned(), ..Details::of(context) };
        self.invocation.details = json!(details);
        (requirements, self.invocation)
    }

    /// Plans the home of its own that the top of this file describes.
    fn make_home(&mut self, requirements: &mut Requirements) {
        let (context, layout) = (self.context, &self.agent.layout);
        let top = context.scratch.map_or_else(|| context.state_dir(), |scratch| scratch.writable()).join("agent-home");
        let own = if layout.beside.is_some() { top.join(layout.dir) } else { top.clone() };
        let is_linked = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_own = [&[SETTINGS], layout.state, layout.transient, &self.left_out].concat().contains(&&*name);
            !is_own && !name.ends_with(".lock") && path.to_str().is_some()
        };
        let entries = list_dir(&self.dir).into_iter().filter(is_linked);
        let entries = entries.chain(layout.state.iter().map(|name| self.dir.join(name)));
        let mut links: Vec<_> =
            entries.map(|path| (resolve(&path), own.join(path.file_name().unwrap_or_default()))).collect();
        let real_top = context.dir(layout.variable, "");
        let beside = layout.beside.into_iter().flatten().filter(|name| real_top.join(name).exists());
        links.extend(beside.map(|name| (real_top.join(name), top.join(name))));

        let login = resolve(&self.dir.join(layout.login_file));
        if read_untrusted(&login).is_ok_and(|text| text.contains("refresh_token")) {
            requirements.agent_writable.push(login);
            requirements.gaps.push(Gap::Credentials);
        }
        requirements.readable = links.iter().map(|(target, _)| target.clone()).collect();
        self.invocation.dirs.extend_from_slice(&requirements.agent_writable);
        self.invocation.links = links;
        self.invocation.files.push(NewFile::text(own.join(SETTINGS), self.settings.to_string()));
        self.set_variable(layout.variable, &top.to_string_lossy());
    }
}

fn is_set(value: &Value) -> bool {
    ![json!(null), json!({}), json!([]), json!("")].contains(value)
}
