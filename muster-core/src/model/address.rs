//! The names by which a running session is addressed.

/// The slug of a session that has no usable name.
const UNNAMED: &str = "thread";

/// The forms of one session's address.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub slug: String,
    /// The slug and the last three hex digits of the id.
    pub qualified: String,
    /// The runtime, the slug and the whole id.
    pub canonical: String,
    /// What to call it: the slug, or the qualified form if it has no name.
    pub display: String,
}

impl Address {
    pub fn new(runtime: &str, name: Option<&str>, id: &str) -> Self {
        let name = name.filter(|name| !name.is_empty());
        let slug = slug(name.unwrap_or_default());
        let hex: Vec<char> = id.chars().filter(char::is_ascii_hexdigit).collect();
        let suffix: String = hex[hex.len().saturating_sub(3)..].iter().collect();
        let qualified = format!("{slug}.{}", suffix.to_lowercase());
        let display = if name.is_some() { slug.clone() } else { qualified.clone() };
        Self { canonical: format!("{runtime}:{slug}.{id}"), slug, qualified, display }
    }

    /// Whether `typed`, in lower case, is one of the forms.
    pub fn is(&self, typed: &str) -> bool {
        typed == self.display || typed == self.qualified || typed.eq_ignore_ascii_case(&self.canonical)
    }

    pub fn starts_with(&self, typed: &str) -> bool {
        self.qualified.starts_with(typed)
    }
}

/// Lower-case letters and digits, with one `-` for each run of anything else.
pub(crate) fn slug(name: &str) -> String {
    let lower = name.to_lowercase();
    let words: Vec<&str> = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { UNNAMED.to_owned() } else { words.join("-") }
}

/// Whether `text` is a name as config keys and identities use them.
pub(crate) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn forms() {
        let address = |name, id| Address::new("claude-code", name, id);
        assert_eq!(address(Some("Fix: Login_Page (v3)"), "1").display, "fix-login-page-v3");
        assert_eq!(address(Some("Über größe"), "1").display, "ber-gr-e");
        assert_eq!(address(Some("!!!"), "1").display, "thread");
        assert_eq!(address(None, "77aa-4B2F").display, "thread.b2f");
        assert_eq!(address(Some("a"), "ses_19c0dQrsT7xy").qualified, "a.0d7");
        assert_eq!(address(Some("a"), "x-4").qualified, "a.4");
        assert_eq!(address(Some("a"), "xyz").qualified, "a.");
        assert_eq!(address(Some("Docs"), "12ab-9c4e").canonical, "claude-code:docs.12ab-9c4e");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_form_finds_its_session(name in any::<Option<String>>(), id in "[a-zA-Z0-9_-]{1,30}") {
            let address = Address::new("codex", name.as_deref(), &id);
            prop_assert!(is_name(&address.slug));
            prop_assert_eq!(&slug(&address.slug), &address.slug);
            for form in [&address.display, &address.qualified, &address.canonical] {
                prop_assert!(address.is(&form.to_lowercase()));
            }
        }
    }
}
