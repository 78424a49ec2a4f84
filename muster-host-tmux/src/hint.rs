//! The status line that tells how to detach from inside another tmux, which takes Ctrl-B for itself.
//!
//! A message would not do: tmux freezes the pane while it shows one, and a report of focus dismisses it.

use tmux_interface::TmuxCommand;

const HINT: &str = "Detach: Ctrl-B Ctrl-B d, or Ctrl-B d if no outer tmux takes Ctrl-B";

/// The option that copies a client's `TERM_PROGRAM` into the session that it attaches to.
pub(crate) const COPY_TERM_PROGRAM: (&str, &str) = ("update-environment[90]", "TERM_PROGRAM");

/// Whether the client runs inside tmux. `TERM` may be set to anything there, and `TERM_PROGRAM` does not cross ssh.
const IS_NESTED: &str = "#{||:#{==:#{TERM_PROGRAM},tmux},#{m/r:^(tmux|screen),#{client_termname}}}";

/// The hook that shows the hint when a nested client attaches to `target`, and restores `status` when another does.
pub(crate) fn hook(target: String, status: &str) -> TmuxCommand<'static> {
    let show = format!("set status on ; set status-right-length {} ; set status-right '{HINT}'", HINT.len());
    let hide = format!("set status {status} ; set -u status-right-length ; set -u status-right");
    let mut command = TmuxCommand::with_name("set-hook");
    command.push_option("-t", target);
    command.push_param("client-attached");
    command.push_param(format!("if-shell -F '{IS_NESTED}' {{ {show} }} {{ {hide} }}"));
    command
}
