//! A request's check, retries, caps and group.

use std::time::Duration;

use super::CallerPolicy;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::model::address::is_name;
use crate::model::budget::Caps;
use crate::model::choice::Sandbox;
use crate::model::job::{CheckPlan, Job, Retries};
use crate::model::request::Request;
use crate::model::text::check_message;
use crate::runtime::{Budget, Metering, ResolvedRequest, Runtime};

const MOST_TRIES: u32 = 100;
const CHECK_TIME: &str = "20m";
const FIRST_PAUSE: Duration = Duration::from_secs(10);

/// A group's name, as it is stored.
pub(crate) fn group_name(typed: &str) -> Result<String> {
    let name = typed.trim();
    if is_name(name) && name.len() <= 100 && !name.starts_with('-') {
        return Ok(name.to_ascii_lowercase());
    }
    Err(Error::usage(format!("`{typed}` is not a name for a group"), "Use at most 100 letters, digits, - and _."))
}

/// `projects_check` is the one in `.muster.toml`. The budget goes into `request`.
pub(super) fn resolve(
    asked: &Request,
    projects_check: Option<String>,
    runtime: &dyn Runtime,
    config: &Config,
    policy: Option<&CallerPolicy>,
    request: &mut ResolvedRequest,
) -> Result<Job> {
    let metering = runtime.features().metering;
    let in_range = |flag: &str, count: Option<u32>, least: u32| match count {
        Some(count) if !(least..=MOST_TRIES).contains(&count) => {
            Err(Error::usage(format!("`{flag}` is {count}"), format!("Give a number from {least} to {MOST_TRIES}.")))
        }
        _ => Ok(count.unwrap_or(least)),
    };
    let (attempts, retries) = (in_range("--attempts", asked.attempts, 1)?, in_range("--retries", asked.retries, 0)?);
    if policy.is_some() && asked.check.as_ref().is_some_and(|check| !check.is_empty()) && !request.sandbox.confines() {
        return Err(Error::refused("this caller may not have a `check` that runs unconfined", "Use the level `work`."));
    }
    // A launch that cannot write has no work for the project's check to judge.
    let of_project = projects_check.filter(|_| request.sandbox != Sandbox::ReadOnly);
    let is_projects = asked.check.is_none();
    let command = asked.check.clone().or(of_project).filter(|command| !command.trim().is_empty());
    command.as_ref().map(|command| check_message("check", command)).transpose()?;
    if command.is_none() && (attempts > 1 || asked.check_timeout.is_some()) {
        let cure = "Add `--check`, or put `check` in .muster.toml and use the level `work`.";
        return Err(Error::usage("`--attempts` and `--check-timeout` need a check", cure));
    }
    if attempts > 1 && metering == Metering::NoModel {
        let message = format!("`--attempts` does not apply to {}, which would run the check's output", runtime.title());
        return Err(Error::usage(message, "Leave it out."));
    }
    let timeout = asked.check_timeout.unwrap_or_else(|| CHECK_TIME.parse().expect("it is a duration"));
    let first_pause = config.queue.retry_pause.map_or(FIRST_PAUSE, |pause| pause.duration().unwrap_or_default());
    let mut job = Job {
        group: asked.group.as_deref().map(group_name).transpose()?,
        check: command.map(|command| CheckPlan { command, attempts, timeout, is_projects }),
        retries: (retries > 0).then_some(Retries { most: retries, used: 0, first_pause }),
        caps: Caps { cost: asked.max_cost, tokens: asked.max_tokens },
        ..Job::default()
    };
    if job.caps.cost.is_some_and(|cap| !(cap.is_finite() && cap > 0.0)) || job.caps.tokens == Some(0) {
        return Err(Error::usage("`--max-cost` and `--max-tokens` must be above 0", "Give a larger cap, or none."));
    }
    let has_model = metering != Metering::NoModel;
    job.caps_above = policy.filter(|_| has_model).map(|policy| policy.caps).unwrap_or_default();
    let per_day = config.budget.per_day.filter(|_| has_model);
    let cap = [
        (job.caps.is_any(), "a cap", "Leave the cap out, and limit its time with `--ttl`."),
        (job.caps_above.is_any(), "its parent's cap", "Launch another agent."),
        (per_day.is_some(), "`[budget] per_day`", "Launch another agent, or take that key out of config.toml."),
    ];
    if let Some((_, cap, cure)) = cap.into_iter().find(|(is_set, ..)| *is_set && metering != Metering::EachCall) {
        let why = if has_model { "does not report the tokens of each call" } else { "has no model" };
        return Err(Error::refused(format!("{cap} cannot be enforced for {}, which {why}", runtime.title()), cure));
    }
    request.limits.budget = Budget {
        cost_left: job.caps.cost,
        per_day,
        needs_cost: per_day.is_some() || job.caps.or(job.caps_above).cost.is_some(),
        is_shared: per_day.is_some() || job.caps_above.is_any() || (job.caps.is_any() && request.allow_launch),
        price: None,
    };
    Ok(job)
}
