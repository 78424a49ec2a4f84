//! The menus that only Codex's TUI knows of, such as "Implement this plan?".

/// The question of the menu on `screen`, with its choices.
pub(super) fn on_screen(screen: &str) -> Option<String> {
    let lines: Vec<&str> = screen.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let (hints, lines) = lines.split_last()?;
    let hints = hints.to_lowercase();
    let first = lines.iter().rposition(|line| line.trim_start_matches(['›', ' ']).starts_with("1. "))?;
    let has_cursor = lines[first..].iter().any(|line| line.starts_with('›'));
    // The app-server tells of an approval, whose menu stays a moment after it was answered.
    let is_approval =
        hints.contains("esc to cancel") && lines[..first].iter().any(|line| line.starts_with("Would you like to"));
    let is_menu = hints.contains("enter") && hints.contains("esc") && has_cursor && !is_approval;
    let words =
        lines[first.saturating_sub(1)..].iter().flat_map(|line| line.split_whitespace()).filter(|word| *word != "›");
    is_menu.then(|| words.collect::<Vec<_>>().join(" "))
}
