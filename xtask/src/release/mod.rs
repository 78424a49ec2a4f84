//! `cargo xtask release`: gives one crate a new version, a commit and a tag.

mod changelog;
mod manifest;
mod plan;
mod publish;
mod repo;

use anyhow::{Context, Result, bail};

use self::plan::Plan;
use self::repo::Repo;

#[derive(clap::Args)]
pub struct Args {
    /// The crate, such as muster-core
    #[arg(value_name = "CRATE")]
    name: String,
    /// The part of the version to raise
    level: Level,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also upload the crate, after those of its dependencies that the registry lacks
    #[arg(long)]
    publish: bool,
    /// The registry, by its name in Cargo's config
    #[arg(long, value_name = "NAME", default_value = "crates-io")]
    registry: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Level {
    Patch,
    Minor,
    Major,
}

pub fn run(args: Args) -> Result<()> {
    let repo = Repo::open()?;
    let plan = Plan::make(&repo, &args)?;
    print!("{plan}");
    if args.dry_run {
        println!("This was a dry run: nothing has changed.");
        return Ok(());
    }
    if !plan.obstacles.is_empty() {
        bail!("nothing was released: {}", plan.obstacles.join("; and "));
    }
    let uploads = if args.publish { publish::missing_dependencies(&repo, &plan)? } else { Vec::new() };

    let start = repo.git(&["rev-parse", "HEAD"])?;
    let outcome = release(&repo, &plan).and_then(|()| publish::upload(&repo, &plan, &uploads));
    if let Err(error) = outcome {
        if plan.publishes && publish::is_published(&repo, &plan, &plan.name, &plan.next).unwrap_or(false) {
            return Err(error.context(format!("{} reached the registry, so its commit and tag stay", plan.tag)));
        }
        repo.restore(&start, &plan.tag, &plan.files()).with_context(|| format!("could not undo after: {error:#}"))?;
        return Err(error.context("the release was undone, and the tree is as it was"));
    }
    println!("Released. To share it: git push --atomic origin HEAD {}", plan.tag);
    Ok(())
}

fn release(repo: &Repo, plan: &Plan) -> Result<()> {
    for (path, text) in &plan.edits {
        std::fs::write(path, text).with_context(|| format!("could not write {}", path.display()))?;
    }
    repo.cargo(&["update", "--workspace", "--offline"])?;
    if let Some(baseline) = &plan.baseline {
        // It compares the two versions, so it runs after the bump.
        repo.cargo(&["semver-checks", "--package", &plan.name, "--baseline-rev", baseline])
            .with_context(|| format!("{} does not pass as a successor of {baseline}; see above", plan.next))?;
    }
    // Packaged together, the crates find each other even if the registry has none of them.
    let mut package = vec!["package", "--allow-dirty", "--registry", &plan.registry, "--package", &plan.name];
    package.extend(plan.dependencies.iter().flat_map(|dependency| ["--package", dependency.name.as_str()]));
    repo.cargo_afresh(&package)?;

    let subject = format!("Release {} {}", plan.name, plan.next);
    let files = plan.files();
    let commit = ["commit", "--quiet", "--message", &subject, "--"].into_iter().chain(files.iter().map(String::as_str));
    repo.git(&commit.collect::<Vec<_>>())?;
    repo.git(&["tag", "--annotate", "--message", &subject, &plan.tag])?;
    repo.check_not_interrupted()
}
