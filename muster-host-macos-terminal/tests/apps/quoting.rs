//! Words reach the command unchanged, or the window is never opened.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::APPS;
use crate::mac::Mac;

const FOR_SHELLS: &str = r#"[ -~é日'"\\$!`;]{0,10}"#;
const FOR_ITERM2: &str = r"[ !#%-\[\]-~é日'`;]{1,10}";

/// What the command gets as a session's, and as a viewer's.
fn arrivals(app: &str, words: &[String]) -> [Vec<String>; 2] {
    let (hosting, viewing) = (Mac::new(), Mac::new());
    hosting.start(app, hosting.reporter(words)).unwrap();
    viewing.view(app, viewing.reporter(words)).unwrap();
    [hosting.report().0, viewing.report().0]
}

#[test]
fn awkward_paths_arrive() {
    let words = ["/Users/Jo O'Neil/bin", "/Volumes/Données (2)/a&b", "/a;b/`c`/*/!!/~/#d", "-e"].map(str::to_owned);
    for app in APPS {
        assert_eq!(arrivals(app, &words), [words.to_vec(), words.to_vec()], "{app}");
    }
}

#[test]
fn what_an_app_would_change_is_refused_before_a_window_opens() {
    let long = "x".repeat(1000);
    let iterm2 = [r"/a\(b)", "/a$$b$$", "/a\"b", ""].map(|word| ("iterm2", word, "unchanged; use a plainer path"));
    let controls = APPS.into_iter().flat_map(|app| ["/a\nb", "/a\u{3}"].map(|word| (app, word, "unchanged")));
    for (app, word, expected) in controls.chain(iterm2).chain([("terminal", long.as_str(), "over 1000 bytes")]) {
        let mac = Mac::new();
        let argv = mac.reporter(&[word.into()]);
        for error in [mac.start(app, argv.clone()).unwrap_err(), mac.view(app, argv).unwrap_err()] {
            assert!(error.to_string().contains(expected), "{app} {word:?}: {error}");
        }
        assert_eq!(mac.windows(), [""; 0]);
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 8,
        max_shrink_iters: 16,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn terminal_carries_any_printable_words(words in prop::collection::vec(FOR_SHELLS, 10..16)) {
        prop_assert_eq!(arrivals("terminal", &words), [words.clone(), words]);
    }

    #[test]
    fn ghostty_carries_any_printable_words(words in prop::collection::vec(FOR_SHELLS, 10..16)) {
        prop_assert_eq!(arrivals("ghostty", &words), [words.clone(), words]);
    }

    #[test]
    fn iterm2_carries_all_that_it_accepts(words in prop::collection::vec(FOR_ITERM2, 10..16)) {
        prop_assert_eq!(arrivals("iterm2", &words), [words.clone(), words]);
    }
}
