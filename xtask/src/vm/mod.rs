//! `cargo xtask vm`: runs tests as an ordinary user on Debian 12's own kernels, in QEMU with no network.

mod image;
mod packages;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::image::Image;
use self::packages::Packages;
use crate::test::EVERYTHING;
use crate::{cargo, tools};

/// The guest's last line starts with this, and ends with the tests' exit code.
const STATUS: &str = "muster-vm-status: ";

/// A test program, and the filters to run it with.
type Tests = (&'static str, &'static str);

/// The name of `restart.sh` in the guest.
const RESTART: &str = "restart";

const TABLE: Tests = ("fence", "on_this_system_as_it_is a_shell_task_is_confined");
const EVERYDAY: Tests = ("fence", "a_confined_conversation_on_this_system the_self_test_passes on_a_windows_drive");
const ENDING: Tests = ("cli", "ending::");
const LIMITS: Tests = ("fence", "resources:: secrets::no_store secrets::a_store --test-threads=2");
const CGROUP: Tests = ("fence", "resources::in_a_cgroup");

#[derive(Clone, Copy)]
struct System {
    name: &'static str,
    kernel: &'static str,
    has_user_namespaces: bool,
    has_landlock: bool,
    /// Without it, a cgroup is delegated to the user by hand.
    has_systemd: bool,
    /// If it has one, it runs only `restart.sh`, with the user's home on a disk.
    restart: Option<Restart>,
}

#[derive(Clone, Copy, PartialEq)]
enum Restart {
    Reboot,
    PowerCut,
}

const fn system(name: &'static str, kernel: &'static str, has_user_namespaces: bool, has_landlock: bool) -> System {
    System { name, kernel, has_user_namespaces, has_landlock, has_systemd: false, restart: None }
}

/// The first has the weakest fence that rests on Landlock, and is the one that `--quick` tries.
const SYSTEMS: [System; 8] = [
    system("6.1-no-namespace", "6.1", false, true),
    system("6.1", "6.1", true, true),
    system("6.1-no-landlock", "6.1", true, false),
    system("6.12-no-namespace", "6.12", false, true),
    system("6.12", "6.12", true, true),
    System { has_systemd: true, ..system("6.12-systemd", "6.12", true, true) },
    System { restart: Some(Restart::Reboot), ..system("reboot", "6.12", true, true) },
    System { restart: Some(Restart::PowerCut), ..system("power-cut", "6.12", true, true) },
];

#[derive(clap::Args)]
pub struct Args {
    /// The systems to try [default: all]
    #[arg(value_parser = SYSTEMS.map(|system| system.name))]
    systems: Vec<String>,
    /// Run only the fence's table and the tests of cgroups, and by default on one system
    #[arg(long)]
    quick: bool,
}

pub fn quick() -> Result<()> {
    if let Err(why) = packages::require_debian() {
        eprintln!("The tests in a virtual machine do not apply here: {why}");
        return Ok(());
    }
    run(Args { systems: Vec::new(), quick: true })
}

pub fn run(args: Args) -> Result<()> {
    let (packages, tools) = (Packages::fetch()?, tools::install()?);
    let programs = build_tests()?;
    for tests in [TABLE, EVERYDAY, ENDING, LIMITS, CGROUP] {
        require_matches(&programs, tests)?;
    }

    let mut systems = SYSTEMS.to_vec();
    match (args.systems.is_empty(), args.quick) {
        (true, true) => systems.truncate(1),
        (true, false) => {}
        (false, _) => systems.retain(|system| args.systems.iter().any(|name| name == system.name)),
    }
    let mut failed = Vec::new();
    for system in systems {
        eprintln!("Booting {}", system.name);
        let tests: &[Tests] = match (args.quick, system.has_systemd) {
            (true, false) => &[TABLE, CGROUP],
            (false, false) => &[TABLE, EVERYDAY, ENDING, LIMITS],
            (_, true) => &[LIMITS],
        };
        let began = Instant::now();
        let image = |tests: &[Tests]| Image::new(&packages, &tools, system, &programs, tests);
        let has_passed = if system.restart.is_some() {
            let disk = new_disk()?;
            let boot_with = |part| boot(&image(&[(RESTART, part)])?, Some(disk.path()));
            boot_with("before")? && boot_with("after")?
        } else {
            boot(&image(tests)?, None)?
        };
        eprintln!("{} {} in {:.0?}", system.name, if has_passed { "passed" } else { "FAILED" }, began.elapsed());
        failed.extend((!has_passed).then_some(system.name));
    }
    ensure!(failed.is_empty(), "tests failed on: {}", failed.join(", "));
    Ok(())
}

/// Each test program's name and path.
fn build_tests() -> Result<Vec<(String, PathBuf)>> {
    let mut build = cargo();
    build.args(["test", "--no-run", "--message-format=json-render-diagnostics", "--test=fence", "--test=cli"]);
    let output = build.args(EVERYTHING).stderr(Stdio::inherit()).output().context("could not run cargo")?;
    ensure!(output.status.success(), "the tests could not be built");
    let messages = output.stdout.lines().map_while(Result::ok).filter_map(|line| line.parse::<Value>().ok());
    let program = |message: Value| {
        Some((message["target"]["name"].as_str()?.to_owned(), Path::new(message["executable"].as_str()?).to_owned()))
    };
    Ok(messages.filter_map(program).collect())
}

/// A filter that matches no test would pass unseen.
fn require_matches(programs: &[(String, PathBuf)], (name, filters): Tests) -> Result<()> {
    let (_, program) = programs.iter().find(|(built, _)| built == name).context("a test program was not built")?;
    let listed = std::process::Command::new(program).arg("--list").output().context("could not list the tests")?;
    let listed = String::from_utf8_lossy(&listed.stdout);
    for filter in filters.split(' ').filter(|word| !word.starts_with("--")) {
        ensure!(listed.contains(filter), "no test of `{name}` matches `{filter}`; correct it in {}", file!());
    }
    Ok(())
}

/// A file with an empty ext4 file system.
fn new_disk() -> Result<tempfile::NamedTempFile> {
    let disk = tempfile::NamedTempFile::new()?;
    disk.as_file().set_len(256 << 20)?;
    crate::run(std::process::Command::new("/sbin/mkfs.ext4").arg("-q").arg(disk.path())).map(|()| disk)
}

/// Prints the guest's console, and says whether its tests passed.
fn boot(image: &Image, disk: Option<&Path>) -> Result<bool> {
    let mut qemu = image.qemu();
    if let Some(disk) = disk {
        qemu.arg("-drive").arg(format!("if=virtio,format=raw,file={}", disk.to_string_lossy().replace(',', ",,")));
    }
    let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("could not start QEMU")?;
    let mut has_passed = false;
    for line in BufReader::new(qemu.stdout.take().expect("it was piped")).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        match line.strip_prefix(STATUS) {
            Some(code) => has_passed = code == "0",
            None => println!("{line}"),
        }
    }
    Ok(qemu.wait()?.success() && has_passed)
}
