# shellcheck shell=sh
# Gives a repaired repository a commit to stand on, and an index. The files stay as they are.
# $0 is the launch's branch, and $1 its latest commit in the checkout.
set -e
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false "$@"; }

# A ref whose commit is gone makes most of git fail.
git for-each-ref --format='%(objectname) %(refname)' 2>/dev/null | git cat-file --batch-check='%(rest)' |
    sed -n 's/ missing$//p' | while read -r id; do
    git for-each-ref --format='%(objectname) %(refname)' | sed -n "s/^$id /delete /p" | git update-ref --no-deref --stdin
done
if ! git rev-parse --verify --quiet 'HEAD^{tree}' >/dev/null 2>&1; then
    rm -f ".git/$0"
    git update-ref "$0" "$1"
fi
if [ ! -f .git/index ] || ! git ls-files >/dev/null 2>&1; then
    rm -rf .git/index
    git read-tree --no-recurse-submodules HEAD
fi
