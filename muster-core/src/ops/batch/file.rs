//! Reads a batch: a TOML file of defaults and jobs, or a directory of prompt files.
//!
//! It may have come with a repository, so only the keys that are listed here are taken.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toml::Spanned;

use crate::error::{Error, Result, suggestion};
use crate::git::Repository;
use crate::model::address::{is_name, slug};
use crate::model::choice::{GitMode, Kind, Level, Sandbox};
use crate::model::request::Request;
use crate::sys::files::{expand_tilde, list_dir, open_untrusted, read_message, read_text, resolve};

const MOST_JOBS: usize = 10_000;
/// For the file, and again for all prompts together.
const MOST_BYTES: usize = 64 << 20;
const PROMPT_EXTENSIONS: [&str; 4] = ["md", "markdown", "prompt", "txt"];

const KEYS: [&str; 36] = [
    "after",
    "allow_hosts",
    "allow_launch",
    "args",
    "attempts",
    "base",
    "branch",
    "check",
    "check_timeout",
    "command",
    "cpus",
    "cwd",
    "git",
    "hide_secrets",
    "identity",
    "idle_timeout",
    "kind",
    "level",
    "max_cost",
    "max_processes",
    "max_tokens",
    "memory",
    "model",
    "name",
    "network",
    "on",
    "permissions",
    "project",
    "prompt",
    "prompt_file",
    "retries",
    "runtime",
    "sandbox",
    "title",
    "trust",
    "ttl",
];
/// The flags of `run` that would let a file reach outside the fence.
const UNCONFINED: [&str; 14] = [
    "executable",
    "fence",
    "host",
    "mcp",
    "on_exit",
    "open",
    "options",
    "plugin",
    "resume",
    "reveal",
    "terminal",
    "unrestricted",
    "unsealed",
    "writable",
];
/// The keys of which a job takes none from the defaults, once it has one of its own.
const ALTERNATIVES: [&[&str]; 3] = [&["prompt", "command"], &["cwd", "project"], &["level", "permissions", "sandbox"]];

type Table = BTreeMap<Spanned<String>, toml::Value>;
/// A request's fields, by their names in JSON.
type Fields = Map<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Layout {
    #[serde(alias = "Version")]
    version: Option<Spanned<u32>>,
    #[serde(alias = "Group")]
    group: Option<String>,
    #[serde(default, alias = "Defaults")]
    defaults: Table,
    #[serde(default, alias = "job", alias = "Jobs", alias = "Job")]
    jobs: Vec<Spanned<Table>>,
}

pub(in crate::ops) struct BatchFile {
    pub group: String,
    /// Each comes after the one that it waits for.
    pub jobs: Vec<FileJob>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::ops) struct FileJob {
    pub name: String,
    /// Where it is written, for a message.
    pub place: String,
    pub request: Request,
    /// The place in the batch of the job that it waits for.
    pub after: Option<usize>,
    /// For a job that has come from another machine.
    pub origin: Option<crate::ops::far::Origin>,
}

impl FileJob {
    pub fn worktree(&self, group: &str) -> String {
        format!("{group}-{}", self.name.to_ascii_lowercase())
    }

    pub fn blame(&self, error: Error) -> Error {
        blame(&self.place, error)
    }
}

fn blame(place: &str, error: Error) -> Error {
    error.reworded(|why| format!("{place}: {why}"))
}

struct Reader<'a> {
    path: &'a Path,
    user_home: Option<&'a Path>,
    /// The directory that the file's own paths start from.
    dir: PathBuf,
    /// Prompt files lie below it.
    root: PathBuf,
    /// Where each line of the file begins.
    lines: Vec<usize>,
    /// The size of the prompt files that have been read.
    prompt_bytes: std::cell::Cell<usize>,
}

/// `flags` are the user's own defaults, which go before the file's.
pub(super) fn read(path: &Path, user_home: Option<&Path>, flags: &Request) -> Result<BatchFile> {
    let whole = resolve(path);
    let dir = if whole.is_dir() { whole.clone() } else { whole.parent().unwrap_or(&whole).to_owned() };
    let root = Repository::containing(&dir).map_or_else(|| dir.clone(), |found| found.top);
    let mut reader = Reader { path, user_home, dir, root, lines: Vec::new(), prompt_bytes: Default::default() };
    let (group, mut defaults, jobs) =
        if whole.is_dir() { (None, Fields::new(), reader.directory()?) } else { reader.file()? };
    let mut own: Fields = serde_json::to_value(flags)
        .and_then(serde_json::from_value)
        .map_err(|cause| Error::usage(format!("the batch's defaults are wrong: {cause}"), "Give paths in UTF-8."))?;
    own.retain(|key, value| key != "runtime" || value != "");
    defaults = overlaid(&defaults, own);
    let mut bytes = 0;
    let mut complete = |(place, fields): (String, Fields)| {
        let request = complete(overlaid(&defaults, fields)).map_err(|error| blame(&place, error))?;
        bytes += request.first_message().map_or(0, str::len);
        check_size(bytes).map_err(|error| blame(&place, error))?;
        // A job cannot have more than the user's own flags give.
        let ttls = request.ttl.into_iter().chain(flags.ttl);
        let request = Request {
            on_exit: flags.on_exit.clone(),
            max_cost: request.max_cost.into_iter().chain(flags.max_cost).reduce(f64::min),
            max_tokens: request.max_tokens.into_iter().chain(flags.max_tokens).min(),
            ttl: ttls.min_by_key(|ttl| ttl.duration().unwrap_or(std::time::Duration::MAX)),
            ..request
        };
        Ok(FileJob { name: request.name.clone().unwrap_or_default(), place, request, after: None, origin: None })
    };
    let jobs = jobs.into_iter().map(&mut complete).collect::<Result<Vec<_>>>()?;
    if jobs.is_empty() {
        let cure = "A file has a [[jobs]] table for each, and a directory a file that ends in .md or .txt.";
        return Err(Error::usage(format!("{} has no jobs", path.display()), cure));
    }
    let named = || slug(&whole.file_stem().unwrap_or_default().to_string_lossy());
    Ok(BatchFile { group: flags.group.clone().or(group).unwrap_or_else(named), jobs: in_order(jobs)? })
}

fn overlaid(below: &Fields, mut above: Fields) -> Fields {
    let is_replaced = |key: &str| {
        above.contains_key(key)
            || ALTERNATIVES.iter().any(|keys| keys.contains(&key) && keys.iter().any(|key| above.contains_key(*key)))
    };
    let kept: Fields =
        below.iter().filter(|(key, _)| !is_replaced(key)).map(|(key, value)| (key.clone(), value.clone())).collect();
    above.extend(kept);
    above
}

/// Adds what holds for every job of a batch.
fn complete(mut fields: Fields) -> Result<Request> {
    if !fields.contains_key("runtime") {
        return Err(Error::usage("the job has no `runtime`", "Pass `--runtime`, or set it under [defaults]."));
    }
    fields.entry("kind").or_insert(json!(Kind::Task));
    let mut request: Request =
        serde_json::from_value(fields.into()).map_err(|cause| Error::usage(cause.to_string(), "Correct it."))?;
    if !request.name.as_deref().is_some_and(is_name) {
        return Err(Error::usage(
            "the job needs a `name` of letters, digits, - and _",
            "Give it one; a second run knows it by that.",
        ));
    }
    if request.permissions.is_none() && request.sandbox.is_none() {
        request.level.get_or_insert(Level::Work);
    }
    // A job that turns the check off has no use for the defaults that go with one.
    if request.check.as_deref() == Some("") {
        (request.attempts, request.check_timeout) = (None, None);
    }
    Ok(Request { queue: true, once: request.kind == Kind::Session, git: Some(GitMode::Private), ..request })
}

fn check_size(prompt_bytes: usize) -> Result<()> {
    match prompt_bytes {
        ..=MOST_BYTES => Ok(()),
        _ => Err(Error::usage("the prompts of a batch may have 64 MiB together", "Split the batch.")),
    }
}

fn check_count(count: usize, path: &Path) -> Result<()> {
    match count {
        ..=MOST_JOBS => Ok(()),
        _ => {
            Err(Error::usage(format!("{} has {count} jobs, and the limit is {MOST_JOBS}", path.display()), "Split it."))
        }
    }
}

impl Reader<'_> {
    fn place(&self, offset: usize) -> String {
        format!("{}, line {}", self.path.display(), self.lines.partition_point(|start| *start <= offset))
    }

    fn directory(&self) -> Result<Vec<(String, Fields)>> {
        let stem = |file: &Path| file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut files = list_dir(&self.dir);
        files.retain(|file| {
            let is_prompt = file
                .extension()
                .is_some_and(|found| PROMPT_EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)));
            is_prompt && !file.is_dir() && !stem(file).starts_with('.') && !stem(file).eq_ignore_ascii_case("readme")
        });
        files.sort();
        check_count(files.len(), self.path)?;
        let job = |file: &PathBuf| {
            let place = self.path.join(file.file_name().unwrap_or_default()).display().to_string();
            let prompt = self.prompt(file).map_err(|error| blame(&place, error))?;
            Ok((
                place,
                Fields::from_iter([("name".into(), slug(&stem(file)).into()), ("prompt".into(), prompt.into())]),
            ))
        };
        files.iter().map(job).collect()
    }

    #[expect(clippy::type_complexity, reason = "the group, the defaults, and each job with its place")]
    fn file(&mut self) -> Result<(Option<String>, Fields, Vec<(String, Fields)>)> {
        let text =
            open_untrusted(&resolve(self.path)).and_then(|file| read_text(file, MOST_BYTES)).map_err(|cause| {
                let cure = "Give a TOML file of at most 64 MiB, or a directory of prompt files.";
                Error::usage(format!("could not read {}: {cause}", self.path.display()), cure)
            })?;
        self.lines = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let Layout { version, group, defaults, jobs } = toml::from_str(&text).map_err(|cause| {
            let error = Error::usage(cause.message(), "Write a [defaults] table, and a [[jobs]] table for each job.");
            blame(&self.place(cause.span().map_or(0, |span| span.start)), error)
        })?;
        if let Some(version) = version.filter(|version| *version.get_ref() != 1) {
            let error = Error::usage("this Muster reads only version 1 of batch files", "Upgrade it.");
            return Err(blame(&self.place(version.span().start), error));
        }
        check_count(jobs.len(), self.path)?;
        let job = |table: Spanned<Table>| Ok((self.place(table.span().start), self.fields(table.into_inner())?));
        Ok((group, self.fields(defaults)?, jobs.into_iter().map(job).collect::<Result<_>>()?))
    }

    fn fields(&self, table: Table) -> Result<Fields> {
        let mut fields = Fields::new();
        for (key, value) in table {
            let place = || self.place(key.span().start);
            let (name, value) = self.field(key.get_ref(), json!(value)).map_err(|error| blame(&place(), error))?;
            if fields.insert(name.clone(), value).is_some() {
                return Err(blame(&place(), Error::usage(format!("`{name}` is given twice"), "Keep one.")));
            }
        }
        Ok(fields)
    }

    /// One key, as a field of a request.
    fn field(&self, typed: &str, value: Value) -> Result<(String, Value)> {
        let squeezed = |key: &str| key.replace(['-', '_'], "").to_ascii_lowercase();
        let is_typed =
            |key: &&str| squeezed(key) == squeezed(typed) || (*key == "allow_hosts" && squeezed(typed) == "allowhost");
        let unconfined = |what: &str| {
            Error::refused(
                format!("a batch file may not ask for {what}, which reaches outside the fence"),
                "Take it out, or use `muster run`.",
            )
        };
        let Some(key) = KEYS.into_iter().find(is_typed) else {
            if UNCONFINED.iter().any(is_typed) {
                return Err(unconfined(&format!("`{typed}`")));
            }
            let cure = suggestion(typed, KEYS).unwrap_or_else(|| format!("The keys are: {}.", KEYS.join(", ")));
            return Err(Error::usage(format!("a job has no key `{typed}`"), cure));
        };
        let path = |text: &str| self.dir.join(expand_tilde(Path::new(text), self.user_home));
        let (name, value) = match (key, value) {
            ("prompt_file", Value::String(file)) => ("prompt".to_owned(), self.prompt(&path(&file))?.into()),
            ("cwd", Value::String(dir)) => ("cwd".to_owned(), path(&dir).to_string_lossy().into()),
            ("trust", Value::Bool(is_on)) => {
                ("options".to_owned(), json!(Vec::from_iter(is_on.then_some("auto-approve-path"))))
            }
            ("on", Value::Array(names)) if names.iter().all(Value::is_string) => {
                ("on".to_owned(), names.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(",").into())
            }
            ("prompt_file" | "trust", value) => {
                return Err(Error::usage(format!("`{typed}` cannot be {value}"), "Correct it."));
            }
            (_, value) => (camel_case(key), value),
        };
        let alone = Fields::from_iter([("runtime".to_owned(), json!("")), (name.clone(), value.clone())]);
        let request: Request = serde_json::from_value(alone.into()).map_err(|cause| {
            Error::usage(format!("`{typed}` is wrong: {cause}"), "Give it what `muster run --help` says.")
        })?;
        if request.level == Some(Level::Open)
            || request.sandbox.is_some_and(|sandbox| !Sandbox::confines(sandbox))
            || request.git == Some(GitMode::Shared)
        {
            return Err(unconfined(&format!("`{typed} = {value}`")));
        }
        Ok((name, value))
    }

    fn prompt(&self, file: &Path) -> Result<String> {
        if !resolve(file).starts_with(&self.root) || (file.exists() && !file.is_file()) {
            let message = format!("{} is not a file inside {}", file.display(), self.root.display());
            return Err(Error::refused(message, "Keep prompt files with the batch."));
        }
        let prompt = read_message(file).map_err(|error| {
            error.with_cure("Give a text file of at most 512 KiB, by its path from the batch file.")
        })?;
        self.prompt_bytes.update(|bytes| bytes + prompt.len());
        check_size(self.prompt_bytes.get()).map(|()| prompt)
    }
}

fn camel_case(key: &str) -> String {
    match key.split_once('_') {
        Some((first, second)) => format!("{first}{}{}", second[..1].to_ascii_uppercase(), &second[1..]),
        None => key.to_owned(),
    }
}

/// The jobs as they are written, except that each comes after the one that it waits for.
fn in_order(mut jobs: Vec<FileJob>) -> Result<Vec<FileJob>> {
    let mut by_name = HashMap::new();
    for (index, job) in jobs.iter().enumerate() {
        if let Some(first) = by_name.insert(job.name.to_ascii_lowercase(), index) {
            let message = format!("the name `{}` is used already, at {}", job.name, jobs[first].place);
            return Err(job.blame(Error::usage(message, "Give each job its own.")));
        }
    }
    for job in &mut jobs {
        let Some(name) = job.request.after.take() else { continue };
        job.after = Some(*by_name.get(&name.trim().to_ascii_lowercase()).ok_or_else(|| {
            let cure = suggestion(&name, by_name.keys().map(String::as_str)).unwrap_or("Name one of its jobs.".into());
            job.blame(Error::usage(format!("`after` is `{name}`, and this batch has no such job"), cure))
        })?);
    }
    let (mut places, mut count) = (vec![None; jobs.len()], 0);
    for start in 0..jobs.len() {
        let chain =
            std::iter::successors(Some(start), |index| jobs[*index].after).take_while(|index| places[*index].is_none());
        let chain: Vec<usize> = chain.take(jobs.len() + 1).collect();
        if let Some(&inside) = chain.get(jobs.len()) {
            let around = std::iter::successors(jobs[inside].after, |index| jobs[*index].after)
                .take_while(|index| *index != inside);
            let names: Vec<&str> =
                [inside].into_iter().chain(around.take(10)).chain([inside]).map(|index| &*jobs[index].name).collect();
            let message = format!("`after` makes a cycle: {}", names.join(" after "));
            return Err(jobs[inside].blame(Error::usage(message, "Take one of them out.")));
        }
        for index in chain.into_iter().rev() {
            places[index] = Some(count);
            count += 1;
        }
    }
    let mut placed: Vec<_> = jobs.into_iter().zip(&places).collect();
    placed.sort_by_key(|(_, place)| **place);
    Ok(placed.into_iter().map(|(job, _)| FileJob { after: job.after.and_then(|index| places[index]), ..job }).collect())
}
