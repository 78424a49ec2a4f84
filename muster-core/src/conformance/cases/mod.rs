//! The cases.

mod claims;
mod starting;
mod stopping;

use std::pin::Pin;

use super::Verdict;
use super::bench::Bench;

pub(super) struct Case {
    pub name: &'static str,
    pub run: fn(&Bench) -> Pin<Box<dyn Future<Output = Verdict> + '_>>,
}

macro_rules! cases {
    ($($module:ident::$case:ident),* $(,)?) => {
        &[$(Case { name: stringify!($case), run: |bench| Box::pin($module::$case(bench)) }),*]
    };
}

pub(super) const CASES: &[Case] = cases![
    claims::describes_itself,
    claims::refuses_an_unknown_setting,
    claims::outlives_its_launcher_if_it_says_so,
    claims::closes_itself_if_it_says_so,
    claims::attaches_if_it_says_so,
    starting::gives_a_terminal,
    starting::passes_awkward_paths,
    starting::never_changes_an_argument,
    starting::keeps_the_callers_environment_out,
    starting::starts_several_at_once,
    stopping::stop_ends_the_session,
    stopping::stop_succeeds_after_the_end,
    stopping::stop_spares_other_sessions,
];
