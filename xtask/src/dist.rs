//! `cargo xtask dist`: an archive that installs Muster on machines like this one.

use std::fs;
use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Message, MetadataCommand};
use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

const PACKAGE: &str = "muster-cli";
const BINARY: &str = "bin/muster";

/// Where each shell looks for completions, below a prefix.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/muster"),
    ("fish", "share/fish/vendor_completions.d/muster.fish"),
    ("zsh", "share/zsh/site-functions/_muster"),
];

/// Files of the repository, and their places in the archive.
const DOCUMENTS: [(&str, &str); 3] = [
    ("docs/muster.1", "share/man/man1/muster.1"),
    ("LICENSE", "share/doc/muster/LICENSE"),
    ("README.md", "share/doc/muster/README.md"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Where to put it [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The Cargo profile to build with
    #[arg(long, value_name = "NAME", default_value = "release")]
    profile: String,
}

pub fn run(args: Args) -> Result<()> {
    let metadata = MetadataCommand::new().no_deps().exec().context("could not read the workspace")?;
    let root = metadata.workspace_root.as_std_path();
    let package = metadata.packages.iter().find(|package| package.name == PACKAGE);
    let version = &package.with_context(|| format!("this workspace has no {PACKAGE}"))?.version;

    let mut files = Vec::new();
    for (source, place) in DOCUMENTS {
        files.push((place, read(&root.join(source))?));
    }
    let binary = build(root, &args.profile)?;
    files.push((BINARY, read(&binary)?));
    for (shell, place) in COMPLETIONS {
        files.push((place, printed(Command::new(&binary).args(["completions", shell]))?));
    }
    files.sort();
    files.push(("SHA256SUMS", files.iter().flat_map(|(place, bytes)| checksum_line(place, bytes)).collect()));

    let platform = String::from_utf8(printed(Command::new("rustc").args(["--print", "host-tuple"]))?)?;
    let stem = format!("muster-{version}-{}", platform.trim());
    let (name, archive) = (format!("{stem}.tar.gz"), pack(&stem, &files)?);
    let out = args.out.unwrap_or_else(|| metadata.target_directory.join("dist").into());
    fs::create_dir_all(&out).with_context(|| format!("could not make {}", out.display()))?;
    let checksum = checksum_line(&name, &archive);
    for (path, bytes) in [(out.join(&name), archive), (out.join(format!("{name}.sha256")), checksum)] {
        fs::write(&path, bytes).with_context(|| format!("could not write {}", path.display()))?;
        println!("{}", path.display());
    }
    Ok(())
}

/// Builds the binary, and says where it is.
fn build(root: &Path, profile: &str) -> Result<PathBuf> {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(root).args(["build", "--locked", "--package", PACKAGE, "--bin", "muster", "--profile", profile]);
    let messages = printed(cargo.arg("--message-format=json-render-diagnostics"))?;
    let executable = messages.lines().find_map(|line| match serde_json::from_str(&line.ok()?) {
        Ok(Message::CompilerArtifact(artifact)) => artifact.executable,
        _ => None,
    });
    Ok(executable.context("cargo built no executable")?.into())
}

/// The same files give the same bytes: no owner or time of this machine goes in.
fn pack(stem: &str, files: &[(&str, Vec<u8>)]) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (place, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(if *place == BINARY { 0o755 } else { 0o644 });
        header.set_uid(0);
        header.set_gid(0);
        // GNU tar warns of a time of zero.
        header.set_mtime(1_000_000_000);
        archive.append_data(&mut header, Path::new(stem).join(place), bytes.as_slice())?;
    }
    Ok(archive.into_inner()?.finish()?)
}

/// As `sha256sum --check` reads it.
fn checksum_line(name: &str, bytes: &[u8]) -> Vec<u8> {
    let digest: String = Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{digest}  {name}\n").into_bytes()
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("could not read {}", path.display()))
}

fn printed(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("could not run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed ({})", output.status);
    Ok(output.stdout)
}
