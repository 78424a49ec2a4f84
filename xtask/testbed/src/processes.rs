//! Finds the processes that belong to a test.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::Finished;

/// The pid and the arguments of each other live process that names the directory `root`.
pub(crate) fn naming(root: &str) -> Vec<(i32, String)> {
    let mut found = if cfg!(target_os = "linux") { from_proc(root) } else { from_ps(root) };
    found.retain(|(pid, _)| *pid != std::process::id() as i32);
    found
}

/// Looks at arguments, environments and working directories, and at an attendant's open files.
fn from_proc(root: &str) -> Vec<(i32, String)> {
    let inspect = |dir: PathBuf| {
        let pid: i32 = dir.file_name()?.to_str()?.parse().ok()?;
        let text = |name| String::from_utf8_lossy(&fs::read(dir.join(name)).unwrap_or_default()).replace('\0', " ");
        let argv = Some(text("cmdline")).filter(|argv| !argv.is_empty())?;
        let mut links = vec![dir.join("cwd")];
        if argv.contains(" attend ") {
            links.extend(fs::read_dir(dir.join("fd")).into_iter().flatten().flatten().map(|fd| fd.path()));
        }
        let is_inside = links.iter().any(|link| link.read_link().is_ok_and(|to| to.starts_with(root)));
        (is_inside || argv.contains(root) || text("environ").contains(root)).then_some((pid, argv))
    };
    fs::read_dir("/proc").expect("/proc is mounted").flatten().filter_map(|entry| inspect(entry.path())).collect()
}

/// Looks at arguments and environments. macOS shows no environment for Apple's own programs.
fn from_ps(root: &str) -> Vec<(i32, String)> {
    let list = |options: &str| -> Vec<(i32, String)> {
        let listed = Finished::of(Command::new("ps").args([options, "-o", "pid=", "-o", "command="])).exits(0);
        let parse = |line: &str| {
            let (pid, command) = line.trim_start().split_once(' ')?;
            Some((pid.parse().ok()?, command.to_owned()))
        };
        listed.out.lines().filter_map(parse).collect()
    };
    let with_environment = list("axeww");
    let mut found = list("axww");
    found.retain(|(pid, _)| with_environment.iter().any(|(other, text)| other == pid && text.contains(root)));
    found
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::Stdio;

    use super::*;

    #[test]
    fn each_way_finds_a_process_by_its_arguments_and_only_while_it_lives() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().to_str().unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", "read one; echo; read two", root]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = shell.spawn().unwrap();
        child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        for find in [naming, from_ps] {
            let found = find(root);
            assert!(
                matches!(&found[..], [(pid, argv)] if *pid == child.id() as i32 && argv.contains(root)),
                "{found:?}"
            );
        }
        child.wait().unwrap();
        assert_eq!([naming(root), from_ps(root)], [[], []]);
    }
}
