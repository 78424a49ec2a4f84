//! Uploading, which is the one step that cannot be undone.

use anyhow::{Result, bail, ensure};
use cargo_metadata::Package;
use cargo_metadata::semver::Version;

use super::plan::Plan;
use super::repo::Repo;

pub fn is_published(repo: &Repo, plan: &Plan, name: &str, version: &Version) -> Result<bool> {
    let output = repo.ask_cargo(&["info", "--registry", &plan.registry, &format!("{name}@{version}")])?;
    match String::from_utf8_lossy(&output.stderr) {
        _ if output.status.success() => Ok(true),
        said if said.contains("could not find") => Ok(false),
        said => bail!("could not ask {} about {name}: {}", plan.registry, said.trim()),
    }
}

/// The dependencies that must be uploaded first. Each must be just what its tag says.
pub fn missing_dependencies(repo: &Repo, plan: &Plan) -> Result<Vec<String>> {
    let (name, next) = (&plan.name, &plan.next);
    ensure!(!is_published(repo, plan, name, next)?, "{} already has {name} {next}", plan.registry);
    let mut missing = Vec::new();
    for Package { name, version, manifest_path, .. } in &plan.dependencies {
        if !is_published(repo, plan, name, version)? {
            let (tag, dir) = (format!("refs/tags/{name}-v{version}"), manifest_path.with_file_name(""));
            ensure!(
                repo.git(&["diff", "--quiet", &tag, "HEAD", "--", dir.as_str()]).is_ok(),
                "{name} is not published, and has changes that were never released; release it first"
            );
            missing.push(name.to_string());
        }
    }
    Ok(missing)
}

/// Cargo orders the uploads, and waits for each to appear before the next.
pub fn upload(repo: &Repo, plan: &Plan, dependencies: &[String]) -> Result<()> {
    if !plan.publishes {
        return Ok(());
    }
    let packages = dependencies.iter().chain([&plan.name]).flat_map(|name| ["--package", name]);
    repo.cargo_afresh(&["publish", "--registry", &plan.registry].into_iter().chain(packages).collect::<Vec<_>>())
}
