# shellcheck shell=sh
# Starts Chromium inside Muster's fence. The lines above this set the two paths, and the proxy if there is one.
: "${browser:?}" "${scratch:?}"

export HOME="$scratch/browser" TMPDIR="$scratch/tmp" XDG_RUNTIME_DIR="$scratch/run"
# Inherited XDG directories would win over HOME.
export XDG_CONFIG_HOME="$HOME/config" XDG_CACHE_HOME="$HOME/cache"
export XDG_DATA_HOME="$HOME/data" XDG_STATE_HOME="$HOME/state"
# On macOS it goes by these two.
export CFFIXED_USER_HOME="$HOME" MAC_CHROMIUM_TMPDIR="$TMPDIR"
mkdir -p "$XDG_CONFIG_HOME" "$XDG_CACHE_HOME" || exit

# Chromium's own sandbox cannot start inside the fence: on Linux it must write to /proc to make
# a user namespace, and on macOS seatbelts do not nest.
exec "$browser" --no-sandbox --disable-dev-shm-usage --disable-background-networking \
    --disable-component-update --disable-sync --no-first-run ${proxy:+"--proxy-server=$proxy"} "$@"
