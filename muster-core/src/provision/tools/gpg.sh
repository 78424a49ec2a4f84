# shellcheck shell=sh disable=SC2154
# The variables gpg and users_home are set above.
#
# gpg locks its keyring even to read it, and exits 2 if it cannot. The user's cannot be written here, so it needs no lock.
[ "${GNUPGHOME-}" != "$users_home" ] || set -- --lock-never "$@"
exec "$gpg" "$@"
