//! What a release would do. Making the plan changes nothing, and asks no registry.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fmt, fs};

use anyhow::{Context, Result, bail};
use cargo_metadata::semver::Version;
use cargo_metadata::{DependencyKind, Package};

use super::repo::Repo;
use super::{Args, Level, changelog, manifest};

const INSTALL_CHECKER: &str = "cargo install --locked cargo-semver-checks";

pub struct Plan {
    pub name: String,
    current: Version,
    pub next: Version,
    pub tag: String,
    /// The tag of the last release, if there is an API to compare with it.
    pub baseline: Option<String>,
    /// The crates of the workspace that this one is built on, each after its own dependencies.
    pub dependencies: Vec<Package>,
    /// The new text of each file.
    pub edits: BTreeMap<PathBuf, String>,
    followers: Vec<String>,
    has_notes: bool,
    pub publishes: bool,
    pub registry: String,
    /// Why it cannot be carried out now.
    pub obstacles: Vec<String>,
}

impl Plan {
    pub fn make(repo: &Repo, args: &Args) -> Result<Self> {
        let (members, name) = (&repo.metadata.packages, args.name.clone());
        let changelog_of = |package: &Package| package.manifest_path.with_file_name("CHANGELOG.md");
        let released = || members.iter().filter(|package| changelog_of(package).exists());
        let Some(package) = released().find(|package| package.name == name) else {
            let names: Vec<&str> = released().map(|package| package.name.as_str()).collect();
            bail!("`{name}` is not a crate with a CHANGELOG.md; choose from {}", names.join(", "));
        };
        let next = raised(&package.version, args.level);
        let mut plan = Self {
            tag: format!("{name}-v{next}"),
            baseline: last_tag(repo, &name)?.filter(|_| package.targets.iter().any(|target| target.is_lib())),
            current: package.version.clone(),
            dependencies: Vec::new(),
            edits: BTreeMap::new(),
            followers: Vec::new(),
            has_notes: false,
            publishes: args.publish,
            registry: args.registry.clone(),
            obstacles: Vec::new(),
            name,
            next,
        };
        add_dependencies(package, members, &mut plan.dependencies);
        plan.edit_manifests(repo, package)?;

        let path = changelog_of(package);
        let today = jiff::Timestamp::now().strftime("%F").to_string();
        match changelog::close(&read(path.as_ref())?, &plan.next, &today) {
            Some(closed) => {
                plan.has_notes = closed.has_notes;
                plan.edits.insert(path.into(), closed.text);
            }
            None => plan.obstacles.push(format!("{path} has no line `{}`; add one", changelog::OPEN)),
        }
        plan.find_obstacles(repo, package)?;
        Ok(plan)
    }

    fn edit_manifests(&mut self, repo: &Repo, package: &Package) -> Result<()> {
        let root = &repo.metadata.workspace_root;
        let manifests = repo.metadata.packages.iter().map(|member| member.manifest_path.clone());
        for path in manifests.chain([root.join("Cargo.toml")]) {
            let mut document = read(path.as_ref())?.parse().with_context(|| format!("could not parse {path}"))?;
            let follows = manifest::follow(&mut document, &self.name, &self.next);
            if follows {
                self.followers.push(path.strip_prefix(root).unwrap_or(&path).to_string());
            }
            if path == package.manifest_path {
                manifest::set_version(&mut document, &self.next);
            }
            if follows || path == package.manifest_path {
                self.edits.insert(path.into(), document.to_string());
            }
        }
        Ok(())
    }

    fn find_obstacles(&mut self, repo: &Repo, package: &Package) -> Result<()> {
        if let Some(first) = repo.git(&["status", "--porcelain", "--untracked-files=normal"])?.lines().next() {
            self.obstacles.push(format!("the tree is not clean ({}); commit or stash first", first.trim()));
        }
        if !repo.git(&["tag", "--list", &self.tag])?.is_empty() {
            self.obstacles.push(format!("the tag {} exists; merge that release first", self.tag));
        }
        if self.baseline.is_some() && !repo.ask_cargo(&["semver-checks", "--version"])?.status.success() {
            self.obstacles.push(format!("cargo-semver-checks is missing; run `{INSTALL_CHECKER}`"));
        }
        if self.publishes && package.publish.as_ref().is_some_and(Vec::is_empty) {
            self.obstacles.push(format!("{} has `publish = false`; leave out --publish", self.name));
        }
        Ok(())
    }

    /// Every file that the release changes.
    pub fn files(&self) -> Vec<String> {
        self.edits.keys().map(|path| path.display().to_string()).chain(["Cargo.lock".into()]).collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, current, next, tag, registry, .. } = self;
        writeln!(f, "{name} {current} -> {next}")?;
        for manifest in &self.followers {
            writeln!(f, "  require {next} in {manifest}")?;
        }
        writeln!(f, "  close the changelog section{}", if self.has_notes { "" } else { ", which is empty" })?;
        match &self.baseline {
            Some(baseline) => writeln!(f, "  check the API against {baseline}")?,
            None => writeln!(f, "  check no API: none has been released")?,
        }
        writeln!(f, "  build the package\n  commit, and tag {tag}")?;
        if self.publishes {
            for Package { name, version, .. } in &self.dependencies {
                writeln!(f, "  publish {name} {version}, unless {registry} has it")?;
            }
            writeln!(f, "  publish {name} {next} to {registry}")?;
        }
        for obstacle in &self.obstacles {
            writeln!(f, "In the way: {obstacle}")?;
        }
        Ok(())
    }
}

fn read(path: &std::path::Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("could not read {}", path.display()))
}

fn raised(version: &Version, level: Level) -> Version {
    match level {
        Level::Patch => Version::new(version.major, version.minor, version.patch + 1),
        Level::Minor => Version::new(version.major, version.minor + 1, 0),
        Level::Major => Version::new(version.major + 1, 0, 0),
    }
}

/// The newest release that this branch descends from.
fn last_tag(repo: &Repo, name: &str) -> Result<Option<String>> {
    let prefix = format!("{name}-v");
    let tags = repo.git(&["tag", "--merged", "HEAD"])?;
    let versions = tags.lines().filter_map(|tag| Version::parse(tag.strip_prefix(&prefix)?).ok());
    Ok(versions.max().map(|version| format!("{prefix}{version}")))
}

fn add_dependencies(package: &Package, members: &[Package], found: &mut Vec<Package>) {
    // Packaging drops a dev-dependency that has no version.
    let kept = package.dependencies.iter().filter(|dependency| {
        dependency.path.is_some()
            && (dependency.kind != DependencyKind::Development || !dependency.req.comparators.is_empty())
    });
    for member in kept.filter_map(|dependency| members.iter().find(|member| member.name == dependency.name)) {
        if !found.contains(member) {
            // It is noted before its own dependencies are, so that a cycle ends, and then moved behind them.
            let index = found.len();
            found.push(member.clone());
            add_dependencies(member, members, found);
            found[index..].rotate_left(1);
        }
    }
}
