# shellcheck shell=sh disable=SC2154
# The variables direnv and data are set above.
#
# direnv keeps its approvals under XDG_DATA_HOME, and has no variable of its own for them.
if [ "${1-}" = exec ] && [ $# -ge 3 ] && [ -d "$2" ]; then
    # The command that it runs gets the caller's value back.
    dir=$2
    shift 2
    set -- exec "$dir" /usr/bin/env -u XDG_DATA_HOME ${XDG_DATA_HOME:+"XDG_DATA_HOME=$XDG_DATA_HOME"} "$@"
fi
XDG_DATA_HOME=$data exec "$direnv" "$@"
