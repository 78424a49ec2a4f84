//! The layout file, which is the one way to give a new zellij session its command.

/// A layout whose only terminal runs `argv`.
pub fn one_pane(argv: &[String], bar: bool) -> String {
    // zellij expands `$` and `~` in a command, though not in its arguments.
    let words = ["-c", r#"exec "$0" "$@""#].into_iter().chain(argv.iter().map(String::as_str));
    let args = words.map(string).collect::<Vec<_>>().join(" ");
    let pane = format!(r#"pane command="/bin/sh" close_on_exit=true borderless=true {{ args {args}; }}"#);
    let bar = if bar { r#"pane size=1 borderless=true { plugin location="compact-bar"; }"# } else { "" };
    format!("layout {{\n{pane}\n{bar}\n}}\n")
}

/// A KDL string, with all but letters and digits escaped.
fn string(word: &str) -> String {
    let escaped = word.chars().map(|c| if c.is_alphanumeric() { c.into() } else { c.escape_unicode().to_string() });
    format!("\"{}\"", escaped.collect::<String>())
}
