# shellcheck shell=sh
# Takes away whatever would keep `git init` from filling the gaps in .git. No object and no ref goes.
# $0 is the line for the file of alternates.
set -e
if [ -L .git ] || [ ! -d .git ]; then
    rm -f .git
fi
mkdir -p .git
chmod -R u+rwX .git
mkdir -p .git/objects/info .git/refs
rm -rf .git/commondir .git/objects/info/alternates .git/*.lock
printf %s "$0" >.git/objects/info/alternates
if [ -e .git/config ] && ! GIT_DIR=/dev/null git config --file .git/config --includes --list >/dev/null 2>&1; then
    mv -f .git/config .git/config.damaged
fi
git rev-parse --verify --quiet 'HEAD^{tree}' >/dev/null 2>&1 || rm -rf .git/HEAD .git/index
