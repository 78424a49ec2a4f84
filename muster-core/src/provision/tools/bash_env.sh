# shellcheck shell=bash disable=SC2154,SC1090
# Bash reads this after its profile. The variables muster_* are set above.
if shopt -q login_shell; then
    case ":$PATH:" in
        *":$muster_bin:"*) ;;
        *) PATH=$muster_bin:$PATH${muster_path:+:$muster_path} ;;
    esac
fi
if [ -r "$muster_next" ]; then . "$muster_next"; fi
unset muster_bin muster_path muster_next
