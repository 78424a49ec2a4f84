#!/bin/sh
# A night that a restart cuts short: `restart before` runs in one boot, and `restart after` in the next, on the same disk.
set -eu
exec 2>&1
wait_for() {
    until eval "$1"; do sleep 1; done
}
expect() {
    [ "$2" = "$3" ] || { printf '%s: expected\n%s\nand found\n%s\n' "$1" "$2" "$3"; exit 1; }
    echo "ok: $1"
}

if [ "$1" = before ]; then
    git config --global user.name Test
    git config --global user.email test@example.invalid
    mkdir -p .muster project
    echo 'max_concurrent = 2' >.muster/config.toml
    cat >night.toml <<'END'
jobs = [
  { name = "merged", prompt = "echo once >>merged" },
  { name = "finished", prompt = "echo once >>finished" },
  { name = "running", prompt = "echo run >>running; sync running; test -e ~/restarted || sleep 10000" },
  { name = "queued", prompt = "cp running queued", after = "running" },
]
defaults = { runtime = "shell", check = "true" }
END
    cd project
    git init -qb main && touch first && git add . && git commit -qm first
    muster run shell --name session --host pty >/dev/null
    muster batch ../night.toml >/dev/null
    muster wait merged finished >/dev/null
    # shellcheck disable=SC2016 # It is expanded at each try.
    wait_for 'muster transcript running | grep -q sync && test -s "$(muster path running)/running"'
    # All of that was a while ago. What follows is not.
    sync
    muster merge merged >/dev/null
    muster prune merged >/dev/null
    muster run shell --kind task --name late --queue --request-key late --prompt true >/dev/null
    exit
fi

touch restarted
cd project
expect 'the checkout is sound' '' "$(git fsck --no-dangling 2>&1)"
expect 'the work that was merged and pruned is there' once "$(git show HEAD:merged)"
# Git does not wait for the files that it checks out.
git reset -q --hard
expect 'nothing passes for live' '[]' "$(muster list --live)"
expect 'the request key is known' 1 "$(muster list | jq 'map(select(.name == "late")) | length')"
expect 'the session is reopened' session "$(muster resume --lost | jq -r '.[].name')"
expect 'it answers' 42 "$(muster send session --wait 'expr 6 \* 7' | jq -r .answer)"
expect 'the batch goes on' 'done done resume start' "$(muster batch ../night.toml | jq -r '[.jobs[].action] | join(" ")')"
muster wait --group night >/dev/null
muster merge --group night >/dev/null
expect 'each job has run as often as it had to' 'once once run run run run' "$(cat merged finished running queued | xargs)"
muster stop --all >/dev/null
expect 'all can be pruned' '[]' "$(muster prune --older-than 0s | jq -c .kept)"
expect 'nothing is left' '' "$(find ~/.muster/scratch ~/.muster/worktrees -mindepth 2 -maxdepth 2 -type d; git branch --list 'muster/*')"
