#!/bin/sh
# Writes the home that a release is held to: `write.sh MUSTER DIRECTORY`. Never change one that is released.
set -eu
out=$(realpath -m "$2")
root=/tmp/muster-fixture
mkdir "$root" "$root/home" "$root/work" "$root/bin" "$out"
trap 'rm -rf "$root"' EXIT
cp "$1" "$root/bin/muster"
cd "$root/work"

env -i HOME="$root/home" PATH="$root/bin:/usr/bin:/bin" MUSTER_RUNTIME_DIR="$root" TMUX_TMPDIR="$root" sh -eu >/dev/null <<'END'
git config --global user.name Test
git config --global user.email test@example.invalid
git init -q -b main . && echo one >file && git add . && git commit -qm first
mkdir ~/.muster
printf '[runtimes.broken]\ncommand = ["false"]\nready = "^>"\n' >~/.muster/config.toml

muster setup-identity --identity work --agent claude --token-env WORK_TOKEN
muster run shell --name task --kind task --request-key once --on-exit true --wait --prompt 'echo to err >&2; exit 3' || true
muster run shell --name session --title Title --ttl 1h --options 'metadata={"k":"v"}' --wait --prompt 'seq 100'
muster stop session
muster run shell --name edit --kind task --level work --worktree edit --wait --prompt 'echo two >file; git commit -qam two'
muster run broken --name failed || true
kill -TERM "$(muster run shell --name lost --host pty | jq .supervisor_pid)"
muster wait lost
cat >../night.toml <<'BATCH'
jobs = [
  { name = "merged", prompt = "echo merged >merged" },
  { name = "good", prompt = "echo kept >kept; git add .; git commit -qm kept; echo loose >loose", after = "merged" },
  { name = "bad", prompt = "touch broken", allow_hosts = ["example.invalid"], memory = "1G", hide_secrets = true },
  { name = "skipped", prompt = "true", after = "bad" },
]
defaults = { runtime = "shell", check = "test ! -e broken", retries = 1 }
BATCH
muster batch ../night.toml --wait || true
muster merge merged
for command in list events identities; do muster $command >../$command.json; done
muster report --group night | sed 's|^{"at":"[^"]*",|{|' >../report.json
muster transcript good --format json >../transcript.json
END

sqlite3 "$root/home/.muster/registry.db" 'PRAGMA wal_checkpoint(TRUNCATE)' >/dev/null
rm -rf "$root/home/.muster/cache" "$root/home/.muster/registry.bell"
# Git cannot keep a repository inside another, or an empty directory.
tar -czf "$out/repositories.tar.gz" --owner=0 --group=0 --exclude='*.sample' -C "$root" work night.toml home/.muster/worktrees
rm -rf "$root/home/.muster/worktrees"
cp -R "$root/home/.muster" "$out/home"
cp "$root"/*.json "$out"
