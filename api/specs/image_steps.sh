#!/bin/busybox sh
# shellcheck shell=dash
# The functions of steps.sh, for an OCI image. They run in the busybox that config/images/image-init has brought, so
# most need nothing of the image. $0 names the step, and the first argument is the text of steps.sh.
set -eu
debian_steps=$1
shift
image_path=$PATH
tools=/dev/.ramet
PATH=$tools/bin

# find_program NAME...: prints the path of the first that the image has.
find_program() {
  local IFS=: name directory
  for name in "$@"; do
    for directory in /bin /usr/bin /sbin /usr/sbin $image_path; do
      [ ! -x "$directory/$name" ] || { echo "$directory/$name" && return; }
    done
  done
  return 1
}

lacks() {
  echo "this step needs $1, which the image doesn't have; add that to the image, or leave the step out" >&2
  exit 1
}

# as_on_debian PROGRAM ARGUMENT...: runs this step of steps.sh, if the image has bash and that program.
as_on_debian() {
  find_program "$1" > /dev/null || lacks "$1"
  shift
  bash=$(find_program bash) || lacks bash
  # steps.sh would install its loader for Debian's login shells.
  : >> /etc/ramet/load.sh
  exec "$bash" -c "$debian_steps" "$0" "$@"
}

add_user() { as_on_debian useradd "$@"; }
install_packages() { as_on_debian apt-get "$@"; }
install_node() { find_program npm > /dev/null || as_on_debian apt-get; }
check_out() { as_on_debian git "$@"; }

install_bun() {
  find_program npm > /dev/null || as_on_debian apt-get "$@"
  as_on_debian npm "$@"
}

run_script() {
  shell=$(find_program bash sh) || lacks "a shell"
  PATH=$image_path
  exec "$shell" -ec "$1"
}

add_variables() {
  cat >> "/etc/ramet/$1"
}

replace_secrets() {
  if [ -e /etc/ramet/secrets ]; then
    shred -n 0 -z -u /etc/ramet/secrets
    ls $tools/services >> /etc/ramet/secret-readers
  fi
  add_variables secrets
  [ -s /etc/ramet/secrets ] || rm /etc/ramet/secrets
  restart_secret_readers
}

restart_secret_readers() {
  [ -e /etc/ramet/secret-readers ] || return 0
  sort -u /etc/ramet/secret-readers | while read -r name; do
    launch "$name"
  done
}

set_directory() {
  [ -d "$1" ] || { mkdir -p -- "$1" && { [ "$2" = root ] || chown -- "$2:" "$1"; }; }
  printf 'RAMET_WORKDIR=%s\0' "$1" >> /etc/ramet/environment
}

# The agent has found the user, or this would not run.
require_user() { :; }

grow_disk() {
  until [ $(($(cat /sys/block/vda/size) * 512)) -ge "$1" ]; do
    sleep 0.05
  done
  env -u LD_PRELOAD $tools/agent --grow
}

write_file() {
  mkdir -p -- "$(dirname -- "$1")"
  cat > "$1"
  chmod -- "$2" "$1"
}

# vmm/guest/image_service.cpp reads these files.
add_service() {
  shell=$(find_program bash sh) || lacks "a shell"
  { printf '%s\0' "$2" "$3" "${4:-}" "$shell" -ec && cat; } > "/etc/ramet/services/$1"
  [ $# = 3 ] || printf '%s\n' "$4" "$5" "$6" > "/etc/ramet/services/$1.health"
}

add_entrypoint() {
  [ -s /etc/ramet/entrypoint ] || { echo "the image has no ENTRYPOINT and no CMD" && return 1; }
  { printf '\0\0\0' && cat /etc/ramet/entrypoint; } > "/etc/ramet/services/$1"
}

require_service() {
  [ -e "/etc/ramet/services/$1" ] || exit 44
}

# Sets `failures`, and is true while the service's supervisor runs.
is_supervised() {
  failures=0
  [ -e "$tools/services/$1" ] && read -r supervisor failures < "$tools/services/$1" &&
    grep -qs -- --service "/proc/$supervisor/cmdline"
}

launch() {
  ! is_supervised "$1" || kill "$supervisor"
  while is_supervised "$1"; do
    sleep 0.05
  done
  rm -f "$tools/services/$1"
  setsid env -u LD_PRELOAD $tools/agent --service "$1" < /dev/null > /dev/null 2>&1 &
  until [ -e "$tools/services/$1" ]; do
    sleep 0.02
  done
}

give_up() {
  tail -n 30 "/var/log/ramet/$1.log"
  echo "$2"
  exit 1
}

answers() {
  wget -q -Y off -T "$3" -O /dev/null "http://127.0.0.1:$1$2" || wget -q -Y off -T "$3" -O /dev/null "http://[::1]:$1$2"
} 2> /dev/null

start_service() {
  require_service "$1"
  launch "$1"
  if [ ! -e "/etc/ramet/services/$1.health" ]; then
    sleep "$2"
    is_supervised "$1" || true
    [ "$failures" = 0 ] || give_up "$1" "$1 failed at its start"
    return
  fi
  { read -r port && read -r path && read -r patience; } < "/etc/ramet/services/$1.health"
  deadline=$(($(date +%s) + patience))
  until answers "$port" "$path" "$patience"; do
    if ! is_supervised "$1" || [ "$failures" -ge 3 ]; then
      give_up "$1" "it ended, and never answered at http://localhost:$port$path"
    elif [ "$(date +%s)" -ge $deadline ]; then
      give_up "$1" "it was not healthy within $patience s at http://localhost:$port$path"
    fi
    sleep 0.1
  done
}

# read_log NAME --lines=N [--follow]
read_log() {
  require_service "$1"
  [ $# = 2 ] || exec tail -n "${2#*=}" -F "/var/log/ramet/$1.log"
  cat "/var/log/ramet/$1.log.old" "/var/log/ramet/$1.log" 2> /dev/null | tail -n "${2#*=}"
}

"$0" "$@"
