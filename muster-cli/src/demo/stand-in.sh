#!/bin/sh
# The demo's stand-in for an agent. It has no model: it knows the demo's prompts, and makes a fixed change for each.
set -eu

say() {
    echo "[stand-in] $1"
    sleep 1
}

read -r prompt || true
say "Reading the project"
case $prompt in
*goodbye*)
    say "Writing goodbye.sh"
    echo 'echo Goodbye' >goodbye.sh
    answer="Added goodbye.sh."
    ;;
*README*)
    say "Editing README.md"
    for script in *.sh; do echo "- $script" >>README.md; done
    answer="The README lists the scripts."
    ;;
*shorter*)
    say "Editing hello.sh"
    echo 'echo Hi' >hello.sh
    answer="The greeting is shorter."
    ;;
*)
    say "Trying to write outside the worktree"
    answer="The fence refused the write."
    if touch "$HOME/outside" 2>/dev/null; then answer="The write went through."; fi
    ;;
esac
echo "[stand-in] $answer"
