//! What to do on this distribution when the fence lacks something.

use std::fs::read_to_string;
use std::path::Path;

/// Gives Muster, and so its fence, the right to use a user namespace.
const APPARMOR_PROFILE: &str = include_str!("muster.apparmor");
const INSTALLED_AT: &str = "/usr/local/bin/muster";

/// How to get a mount namespace for `executable`.
pub(crate) fn namespace_cure(executable: &Path) -> String {
    let setting = |name: &str| read_to_string(Path::new("/proc/sys").join(name)).unwrap_or_default().trim().to_owned();
    let is_container = ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists());
    cure(setting, is_container, executable)
}

fn cure(setting: impl Fn(&str) -> String, is_container: bool, executable: &Path) -> String {
    let sysctl = |line: &str| {
        format!("Allow user namespaces: `echo {line} | sudo tee /etc/sysctl.d/60-muster.conf && sudo sysctl --system`.")
    };
    if is_container {
        "Let the container make user namespaces; with Docker, start it with `--security-opt seccomp=unconfined \
         --security-opt apparmor=unconfined`."
            .to_owned()
    } else if setting("kernel/apparmor_restrict_unprivileged_userns") == "1" {
        let profile = APPARMOR_PROFILE.replace(INSTALLED_AT, &as_pattern(executable));
        format!(
            "AppArmor keeps user namespaces from programs without a profile. Install Muster's:\n\
             sudo tee /etc/apparmor.d/muster >/dev/null <<'END'\n{profile}END\n\
             sudo apparmor_parser --replace /etc/apparmor.d/muster"
        )
    } else if setting("kernel/unprivileged_userns_clone") == "0" {
        sysctl("kernel.unprivileged_userns_clone=1")
    } else if setting("user/max_user_namespaces") == "0" {
        sysctl("user.max_user_namespaces=15000")
    } else {
        "Allow user namespaces, and see that `namespace = false` is not under [fence] in config.toml.".to_owned()
    }
}

/// The path as AppArmor's pattern for it, to stand in double quotes.
fn as_pattern(path: &Path) -> String {
    let escape = |byte: &u8| match byte {
        b'/' | b'.' | b'-' | b'_' | b' ' => char::from(*byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    path.as_os_str().as_encoded_bytes().iter().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_system_gets_its_own_cure() {
        let with = |name: &'static str, value: &'static str| {
            let setting = |asked: &str| if asked.ends_with(name) { value } else { "" }.to_owned();
            cure(setting, false, "/home/a \"b*/muster".as_ref())
        };
        let ubuntu = with("apparmor_restrict_unprivileged_userns", "1");
        assert!(ubuntu.contains(r#"profile muster "/home/a \042b\052/muster" flags=(unconfined)"#), "{ubuntu}");
        assert!(ubuntu.contains("}\nEND\nsudo apparmor_parser"), "{ubuntu}");
        assert!(with("max_user_namespaces", "0").contains("user.max_user_namespaces=15000"));
        assert!(with("unprivileged_userns_clone", "0").contains("unprivileged_userns_clone=1"));
        assert!(cure(|_| "1".into(), true, "/muster".as_ref()).contains("Docker"));
    }
}
