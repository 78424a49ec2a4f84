//! The macOS sandbox profile for a fence. The last rule that matches wins.

use std::path::{Path, PathBuf};

use super::Spec;
use crate::model::choice::Network;

const PREAMBLE: &str = r#"(version 1)
(allow default)
(deny file-write*)
(allow file-write* (literal "/dev/null") (literal "/dev/zero") (literal "/dev/dtracehelper"))
(allow file-write* (literal "/dev/tty") (literal "/dev/ptmx"))
(allow file-write* (regex #"^/dev/ttys[0-9]+$") (subpath "/dev/fd"))
(deny signal)
(allow signal (target same-sandbox))
(deny appleevent-send)
(deny lsopen)
(deny job-creation)
(deny mach-lookup (global-name "com.apple.coreservices.appleevents"))
(deny mach-lookup (global-name "com.apple.coreservices.launchservicesd"))
(deny network-outbound (remote unix-socket))
"#;

pub(super) fn profile(spec: &Spec) -> String {
    let mut text = PREAMBLE.to_owned();
    let writable = &spec.outer.writable;
    let kinds = [
        (writable, "allow file-read-data file-write*"),
        (&spec.visible, "allow file-read-data"),
        (&spec.hidden, "deny file-read-data file-write*"),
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
    text.push_str(match spec.outer.network {
        Network::On => "(allow network-outbound (literal \"/private/var/run/mDNSResponder\"))\n",
        Network::Off => "(deny network-outbound (remote ip))\n(deny network-bind network-inbound (local ip))\n",
    });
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
            outer: Layer {
                writable: paths(&["/Users/a \"b\"", "/Users/a \"b\"/x/.muster/scratch/w"]),
                network: Network::Off,
            },
            tools: None,
            sockets: paths(&["/private/tmp/agent.sock"]),
            hidden: paths(&["/Users/a \"b\"/x/.muster", "/Users/a \"b\"/x/.muster/scratch/w/.env"]),
            visible: paths(&["/Users/a \"b\"/x/.muster/scratch"]),
            read_only: paths(&["/Users/a \"b\"/.git/hooks"]),
            copied: Vec::new(),
            canary: "/private/tmp/muster-501".into(),
        };
        insta::assert_snapshot!(profile(&spec));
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
