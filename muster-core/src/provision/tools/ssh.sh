# shellcheck shell=sh
# Starts ssh so that it goes through the launch's proxy. The lines above this set the variables.
exec "${muster:?}" muster-ssh "$0" "${ssh:?}" "${port:?}" "$@"
