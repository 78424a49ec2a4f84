//! The macOS sandbox profile for a fence. The last rule that matches wins.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Spec;
use crate::model::choice::Network;

const PREAMBLE: &str = include_str!("seatbelt.sb");
/// What the network takes, beside sockets: name lookups, proxy settings and certificates.
const NETWORK: &str = include_str!("seatbelt_network.sb");

const PROXIED: &str = include_str!("seatbelt_proxied.sb");
const SECRETS: &str = include_str!("seatbelt_secrets.sb");

pub(super) fn profile(spec: &Spec) -> String {
    let mut text = PREAMBLE.to_owned();
    let writable = &spec.outer.writable;
    let kinds = [
        (writable, "allow file-read-data file-write* network-bind network-inbound"),
        (&spec.visible, "allow file-read-data"),
        (&spec.hidden, "deny file-read-data file-write*"),
        (&spec.outer.unreadable, "deny file-read-data file-write*"),
    ];
    let mut rules: Vec<(&PathBuf, &str)> =
        kinds.into_iter().flat_map(|(paths, verdict)| paths.iter().map(move |path| (path, verdict))).collect();
    // From the outside in, since what is hidden and what is kept can each lie in the other.
    rules.sort_by_key(|(path, _)| *path);
    rules.extend(spec.read_only.iter().map(|path| (path, "deny file-write*")));
    // Only this launch can have made a socket in its own directories.
    let own = writable.iter().filter(|path| spec.hidden.iter().any(|hidden| path.starts_with(hidden)));
    rules.extend(own.chain(&spec.sockets).map(|path| (path, "allow network-outbound")));
    for (path, verdict) in rules {
        text += &format!("({verdict} (subpath {}))\n", quote(path));
    }
    // Renaming a directory above a hidden path would take that path out from under its rule.
    for dir in spec.hidden.iter().flat_map(|path| path.ancestors().skip(1)) {
        if dir.parent().is_some_and(|parent| writable.iter().any(|root| parent.starts_with(root))) {
            text += &format!("(deny file-write-unlink (literal {}))\n", quote(dir));
        }
    }
    // Bun lists each directory above its own.
    let is_hidden = |dir: &&Path| spec.hidden.iter().any(|hidden| dir.starts_with(hidden));
    let kept = writable.iter().chain(&spec.visible);
    for dir in kept.flat_map(|path| path.ancestors().skip(1)).filter(is_hidden).collect::<BTreeSet<_>>() {
        text += &format!("(allow file-read-data (literal {}))\n", quote(dir));
    }
    if !spec.outer.unreadable.is_empty() {
        text.push_str(SECRETS);
    }
    match (spec.outer.network, &spec.proxied) {
        (Network::Off, _) => {}
        (Network::On, None) => text.push_str(NETWORK),
        (Network::On, Some(ports)) => {
            text.push_str(PROXIED);
            text.extend(
                ports.iter().map(|port| format!("(allow network-outbound (remote tcp \"localhost:{port}\"))\n")),
            );
        }
    }
    text
}

fn quote(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fence::{Kernel, Layer};

    #[test]
    fn profile_for_work_in_a_home_directory() {
        let paths = |paths: &[&str]| paths.iter().map(PathBuf::from).collect();
        let spec = Spec {
            kernel: Kernel::Seatbelt,
            outer: Layer::new(paths(&["/Users/a \"b\"", "/Users/a \"b\"/x/.muster/scratch/w"]), Network::Off),
            tools: None,
            sockets: paths(&["/private/tmp/agent.sock"]),
            hidden: paths(&["/Users/a \"b\"/x/.muster", "/Users/a \"b\"/x/.muster/scratch/w/.env"]),
            visible: paths(&["/Users/a \"b\"/x/.muster/scratch"]),
            read_only: paths(&["/Users/a \"b\"/.git/hooks"]),
            copied: Vec::new(),
            canary: "/private/tmp/muster-501".into(),
            proxied: None,
            has_cgroup: false,
        };
        insta::assert_snapshot!(profile(&spec));

        let outer = Layer { network: Network::On, unreadable: paths(&["/Users/a/.netrc"]), ..spec.outer.clone() };
        let limited = profile(&Spec { outer, proxied: Some(vec![50_001]), ..spec });
        let is_outbound = |line: &&str| line.starts_with("(allow network-outbound") && !line.contains("subpath");
        let outbound: Vec<&str> = limited.lines().filter(is_outbound).collect();
        assert_eq!(outbound, [r#"(allow network-outbound (remote tcp "localhost:50001"))"#]);
        assert!(limited.contains(r#"(deny file-read-data file-write* (subpath "/Users/a/.netrc"))"#));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_path_stays_one_string(path in r#"[a-z"\\ ();#é]{0,20}"#) {
            // For these characters, Scheme's strings are read as JSON's are.
            prop_assert_eq!(serde_json::from_str::<String>(&quote(Path::new(&path))).unwrap(), path);
        }
    }
}
