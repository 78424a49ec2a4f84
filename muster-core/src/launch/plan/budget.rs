//! Whether a launch's cost can be known in time to hold it to a cap.

use crate::config::Config;
use crate::error::{Error, Result};
use crate::runtime::{Budget, CostReport, Requirements, ResolvedRequest};

/// The request's budget, with the price of its model. `title` is what messages call the agent.
pub(super) fn priced(request: &ResolvedRequest, config: &Config, agent: &Requirements, title: &str) -> Result<Budget> {
    let model = request.model_name().or(agent.default_model.as_deref());
    let budget = Budget { price: model.and_then(|name| config.price(name)), ..request.limits.budget };
    let can_do_without = match agent.cost_report {
        CostReport::EachCall => true,
        CostReport::KeepsOwnCap => !budget.is_shared,
        CostReport::TooLate => false,
    };
    if !budget.needs_cost || budget.price.is_some() || can_do_without {
        return Ok(budget);
    }
    let cap = if budget.per_day.is_some() { "`[budget] per_day`" } else { "a cap on cost" };
    let prices = "`input`, `cached_input` and `output`, in dollars for a million tokens";
    let cure = match model {
        Some(model) => format!("In config.toml, give [prices.{}] its {prices}.", toml::Value::from(model)),
        None => format!("Pass `--model`, and in config.toml give [prices.MODEL] its {prices}."),
    };
    Err(Error::refused(format!("{cap} cannot be enforced, since {title} does not report the cost of each call"), cure))
}
