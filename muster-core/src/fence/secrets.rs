//! Tells a secret by its look.

use std::sync::LazyLock;

use regex_lite::Regex;

/// The words of a variable's name that mark it, also at the end of a longer word, as in `PGPASSWORD`.
const ENDINGS: [&str; 10] = [
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
    "APIKEY",
    "ACCESSKEY",
];
/// The words that mark it only as whole words.
const WORDS: [&str; 11] =
    ["KEY", "KEYS", "PASS", "PAT", "AUTH", "AUTHORIZATION", "CREDS", "COOKIE", "DSN", "JWT", "WEBHOOK"];
/// How the keys of the usual services begin.
const PREFIXES: [&str; 11] =
    ["sk-", "sk_live_", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "AKIA", "AIza"];

static PASSWORD_IN_URL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"://[^/\s@]*:[^/\s@]+@").expect("it is valid"));
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)(key|token|secret|passw(or)?d|auth|authorization|authident)["']?\s*[:=>]"#).expect("it is valid")
});

pub(crate) fn is_secret_variable(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_marked = |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    // The first is a socket, and the second is the name of a setting.
    let is_known = name == "SSH_AUTH_SOCK" || name.starts_with("GIT_CONFIG_KEY_");
    let is_switch = ["", "0", "1", "true", "false"].contains(&value);
    let is_named_so = name.split(|c: char| !c.is_ascii_alphabetic()).any(is_marked)
        || name.ends_with("_PWD")
        || name.ends_with("_HEADERS");
    (is_named_so && !is_known && !is_switch)
        || (value.len() >= 20 && PREFIXES.iter().any(|prefix| value.starts_with(prefix)))
        || value.contains("PRIVATE KEY-----")
        || value.get(..14).is_some_and(|start| start.eq_ignore_ascii_case("authorization:"))
        || has_password_in_url(value)
}

/// Whether the text of a settings file seems to hold a key or a password.
pub(crate) fn holds_secret(text: &str) -> bool {
    SETTING.is_match(text) || has_password_in_url(text)
}

fn has_password_in_url(text: &str) -> bool {
    text.contains('@') && PASSWORD_IN_URL.is_match(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_told_by_name_or_by_value() {
        let by_name =
            "AWS_SECRET_ACCESS_KEY GH_TOKEN PGPASSWORD MYSQL_PWD npm_config__authToken SENTRY_DSN DB_PASS API_KEY2";
        for name in by_name.split(' ') {
            assert!(is_secret_variable(name, "made-up"), "{name}");
        }
        let harmless =
            "PATH PWD SSH_AUTH_SOCK XAUTHORITY GIT_AUTHOR_NAME GIT_CONFIG_KEY_0 MAX_OUTPUT_TOKENS KEYBOARD MONKEY";
        for name in harmless.split(' ') {
            assert!(!is_secret_variable(name, "made-up"), "{name}");
        }
        assert!(is_secret_variable("DATABASE_URL", "postgres://app:made-up@db/shop"));
        assert!(is_secret_variable("MINE", "ghp_made_up_0000000000000"));
        assert!(!is_secret_variable("DATABASE_URL", "postgres://app@db:5432/shop"));
    }
}
