//! What a runtime can do. A request that asks for more is refused before anything is read or run.

use std::time::Duration;

pub(crate) struct Features {
    /// Its sessions run in a terminal, and so in a host.
    pub has_terminal: bool,
    /// A task is a session of one turn, with no terminal.
    pub tasks_are_sessions: bool,
    /// What it draws as it exits would hide the conversation.
    pub clears_screen_at_exit: bool,
    /// A table of the same name under `[runtimes]` replaces it, so that a config which has one keeps working.
    pub yields_to_config: bool,
    pub model: ModelForm,
    pub metering: Metering,
    /// It can go on with an earlier conversation.
    pub resumes: bool,
    pub takes_mcp: bool,
    pub takes_commands: bool,
    pub takes_plugins: bool,
    /// It reads settings of the user's. They limit it at `normal`, and the other levels seal them off.
    pub has_settings: bool,
    pub has_own_sandbox: bool,
    /// What may follow `--`, beside the model. Any other argument could undo the fence.
    pub args: &'static [AllowedArg],
    /// Its own words for `--options`.
    pub switches: &'static [&'static str],
    /// The characters that can begin a line of its input box.
    pub input_marks: &'static [char],
    /// How long it gets to become reachable, unless the config says otherwise.
    pub start_time: Duration,
}

/// How its models are named.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ModelForm {
    /// It has none.
    None,
    Plain,
    /// The name may hold a `/`, as in `provider/model`.
    WithProvider,
}

/// What Muster learns of the tokens that it uses.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Metering {
    /// It has no model, and runs what it is sent.
    NoModel,
    /// It reports no tokens, only some, or only at the end of a turn. No cap can be enforced.
    Partial,
    /// It reports the tokens of each call to the model as that ends, those of its subagents included.
    EachCall,
}

/// A flag that takes a value.
pub(crate) struct AllowedArg {
    pub flag: &'static str,
    /// The flag makes the agent load code, so only the user's own launches may pass it, and only at `normal`.
    pub loads_code: bool,
}

impl AllowedArg {
    pub const fn harmless(flag: &'static str) -> Self {
        Self { flag, loads_code: false }
    }
}

impl Features {
    /// A terminal program of which Muster knows only the screen.
    pub const PROGRAM: Self = Self {
        has_terminal: true,
        tasks_are_sessions: false,
        clears_screen_at_exit: false,
        yields_to_config: false,
        model: ModelForm::None,
        metering: Metering::Partial,
        resumes: false,
        takes_mcp: false,
        takes_commands: false,
        takes_plugins: false,
        has_settings: false,
        has_own_sandbox: false,
        args: &[],
        switches: &[],
        input_marks: &[],
        start_time: Duration::from_secs(30),
    };

    /// What most coding agents have.
    pub const AGENT: Self = Self {
        clears_screen_at_exit: true,
        model: ModelForm::Plain,
        metering: Metering::EachCall,
        resumes: true,
        takes_mcp: true,
        takes_commands: true,
        has_settings: true,
        has_own_sandbox: true,
        ..Self::PROGRAM
    };
}
