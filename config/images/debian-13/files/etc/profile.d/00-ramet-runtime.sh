# As `ramet exec` has it.
[ ! -d "/run/user/${EUID-none}" ] || export XDG_RUNTIME_DIR="${XDG_RUNTIME_DIR:-/run/user/$EUID}"
