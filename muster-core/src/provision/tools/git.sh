# shellcheck shell=sh disable=SC2154
# The variables git, git_dir and own_config are set above.
#
# A hook manager turns its hooks on with `git config core.hooksPath DIR`, and gives up if that fails. Where the
# repository's config is read-only, the setting goes into a file that only confined launches read.
set_hooks_path() {
    [ "$("$git" rev-parse --absolute-git-dir 2>/dev/null)" = "$git_dir" ] || return 0
    [ "$("$git" config core.hooksPath)" != "$1" ] || exit 0
    [ ! -e "$own_config" ] && "$git" config core.hooksPath "$1" 2>/dev/null && exit
    exec "$git" config --file "$own_config" core.hooksPath "$1"
}

case "$# ${1-} ${2-} ${3-}" in
    "3 config core.hooks"[Pp]"ath "[!-]*) set_hooks_path "$3" ;;
    "4 config --local core.hooks"[Pp]"ath" | "4 config set core.hooks"[Pp]"ath") set_hooks_path "$4" ;;
esac
exec "$git" "$@"
