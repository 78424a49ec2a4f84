//! Joining words into a line that an app splits again. The error is the word that cannot be carried.

/// For sh, bash, zsh, fish and tcsh alike.
///
/// Inside single quotes fish still acts on `\`, and tcsh on `!`, so those stand outside. A line
/// editor would act on a control character, whatever the quotes.
pub(crate) fn for_any_shell(argv: &[String]) -> Result<String, &str> {
    join(argv, |word| {
        let escaped = word.chars().map(|c| if "'\\!".contains(c) { format!("'\\{c}'") } else { c.into() });
        Some(format!("'{}'", escaped.collect::<String>()))
    })
}

/// iTerm2 runs no shell. It expands `\(…)` and `$$…$$`, and then splits by rules of its own, of
/// which only plain double quotes are relied on.
pub(crate) fn for_iterm2(argv: &[String]) -> Result<String, &str> {
    join(argv, |word| (!word.is_empty() && !word.contains(['\\', '"', '$'])).then(|| format!("\"{word}\"")))
}

fn join(argv: &[String], quote: impl Fn(&str) -> Option<String>) -> Result<String, &str> {
    let words = argv.iter().map(|word| quote(word).filter(|_| !word.contains(char::is_control)).ok_or(word.as_str()));
    Ok(words.collect::<Result<Vec<_>, _>>()?.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_fish_and_tcsh_act_on_stands_outside_the_quotes() {
        assert_eq!(for_any_shell(&[r"a\b!c'd".into(), "$x".into()]).unwrap(), r"'a'\\'b'\!'c'\''d' '$x'");
    }
}
