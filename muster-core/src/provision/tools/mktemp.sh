# shellcheck shell=sh
# Apple's mktemp prefers a directory of the system's to TMPDIR, unless it is given a template. The line above this names it.
: "${mktemp:?}"

flags='' prefix=tmp
while getopts :dqut: option; do
    case $option in
    t) prefix=$OPTARG ;;
    d | q | u) flags=$flags$option ;;
    *) exec "$mktemp" "$@" ;;
    esac
done
[ "$OPTIND" -gt $# ] || exec "$mktemp" "$@"
exec "$mktemp" ${flags:+"-$flags"} "${TMPDIR:-/tmp}/$prefix.XXXXXXXXXX"
