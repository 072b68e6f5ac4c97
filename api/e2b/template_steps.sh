#!/bin/bash
# What E2B's API runs in a guest. The node has this text built in, and adds a call of one function to its end. What
# users wrote comes as arguments or as input.

# A spec's step runs in sh if its image has no bash.
[ -n "${BASH_VERSION:-}" ] || { echo "an E2B template needs bash, which this image doesn't have" >&2 && exit 1; }
set -euo pipefail

# add_user NAME. As at E2B, it may use sudo without a password. A small image has no useradd.
add_user() {
  local id=1000
  id -- "$1" > /dev/null 2>&1 && return
  [[ $1 =~ ^[A-Za-z_][A-Za-z0-9_.-]*$ ]] || { echo "'$1' can't be a user's name" && return 1; }
  while grep -qs "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do
    id=$((id + 1))
  done
  echo "$1:x:$id:$id::/home/$1:/bin/bash" >> /etc/passwd
  echo "$1:x:$id:" >> /etc/group
  [[ ! -e /etc/shadow ]] || echo "$1:!:::::::" >> /etc/shadow
  mkdir -p "/home/$1"
  [[ ! -d /etc/skel ]] || cp -a /etc/skel/. "/home/$1"
  chown -R "$id:$id" "/home/$1"
  mkdir -p /etc/sudoers.d
  (umask 0337 && printf '%s ALL=(ALL:ALL) NOPASSWD: ALL\n' "$1" > "/etc/sudoers.d/e2b-${1//./-}")
}

# Makes an image what E2B's SDKs expect.
prepare() {
  add_user user
  # Each command has a login shell, which must not replace the variables that the command was given.
  [[ ! -e /etc/profile ]] || sed -i 's/^\s*PATH=/: &/' /etc/profile
  rm -f /etc/profile.d/{00-ramet-path,ramet-environment}.sh
  mkdir -p /etc/ramet
  printf '%s\0' E2B_SANDBOX=true RAMET_WORKDIR= >> /etc/ramet/environment
}

prepare_base() {
  prepare
  command -v python > /dev/null || ln --symbolic /usr/bin/python3 /usr/local/bin/python
  printf '%s\n' '[global]' 'break-system-packages = true' 'root-user-action = ignore' > /etc/pip.conf
}

install_missing() {
  ! dpkg --status "$@" > /dev/null 2>&1 || return 0
  export DEBIAN_FRONTEND=noninteractive PATH=$PATH:/usr/sbin:/sbin
  apt-get --quiet --error-on=any update && apt-get --quiet --yes --no-install-recommends install "$@" && apt-get clean
}

install_jupyter() {
  install_missing python3-ipykernel python3-matplotlib python3-matplotlib-inline python3-pandas
}

# E2B gives these to the image that a template is built on.
install_tools() {
  install_missing sudo curl ca-certificates iproute2 || echo "going on without sudo, curl and ss"
}

# run_as_written COMMAND
run_as_written() {
  exec /bin/bash -l -c "$1"
}

# wait_until COMMAND
wait_until() {
  until /bin/bash -l -c "$1"; do
    ((SECONDS < 600)) || { echo "the sandbox was not ready within 10 minutes" && return 1; }
    sleep 0.5
  done
}

# expand VALUE: prints it, with the values of the variables that it names as $NAME or ${NAME}.
expand() {
  local rest=$1 name
  while [[ $rest =~ ^([^$]*)\$(\{([A-Za-z_][A-Za-z0-9_]*)\}|([A-Za-z_][A-Za-z0-9_]*))?(.*)$ ]]; do
    name=${BASH_REMATCH[3]}${BASH_REMATCH[4]}
    rest=${BASH_REMATCH[5]}
    printf %s "${BASH_REMATCH[1]}"
    if [[ -z $name ]]; then
      printf '$'
    else
      printf %s "$(printenv "$name")"
    fi
  done
  printf %s "$rest"
}

# make_directory PATH OWNER, with its missing parents.
make_directory() {
  [[ ! -d $1 ]] || return 0
  make_directory "$(dirname -- "$1")" "$2"
  mkdir -- "$1"
  chown -- "$2" "$1"
}

# enter PATH USER: makes it, and prints it as an absolute path.
enter() {
  make_directory "$1" "$2:"
  printf %s "$(realpath --no-symlinks -- "$1")"
}

# home_of USER
home_of() {
  printf %s "$(getent passwd "$1" | cut --delimiter=: --fields=6)"
}

# copy SOURCE TARGET OWNER MODE, with an archive as input. It has what SOURCE matches, by the paths in its context.
copy() {
  local source=$1 target=$2 owner=$3 mode=$4 entry
  [[ $owner == *:* ]] || owner+=:
  unpacked=$(mktemp --directory --tmpdir=/var/tmp)
  trap 'rm -rf "$unpacked"' EXIT
  cat > "$unpacked/archive"
  mkdir "$unpacked/context"
  tar --extract --no-same-owner --file "$unpacked/archive" --directory "$unpacked/context"

  # Of a pattern, the folder above it is copied.
  source=$unpacked/context/$source
  while [[ ! -e $source && ! -L $source ]]; do
    source=$(dirname -- "$source")
  done
  chown --recursive --no-dereference -- "$owner" "$source"
  [[ -z $mode || -L $source ]] || chmod --recursive -- "$mode" "$source"
  if [[ -d $source && ! -L $source ]]; then
    make_directory "$target" "$owner"
    shopt -s dotglob nullglob
    for entry in "$source"/*; do
      cp --archive --remove-destination -- "$entry" "$target/"
    done
  else
    make_directory "$(dirname -- "$target"x)" "$owner"
    cp --archive --remove-destination -- "$source" "$target"
  fi
}

# Prints the busy and all CPU ticks of a tenth of a second, and the bytes of memory and disk that metrics.cpp names.
measure() {
  local -a first last
  local -A memory
  local name kibibytes all=0 index blocks free size
  read -ra first < /proc/stat
  sleep 0.1
  read -ra last < /proc/stat
  for index in {1..8}; do
    all=$((all + last[index] - first[index]))
  done
  while read -r name kibibytes _; do
    memory[${name%:}]=$((kibibytes * 1024))
  done < /proc/meminfo
  read -r blocks free size < <(stat --file-system --format='%b %f %S' /)
  echo $((all - last[4] + first[4] - last[5] + first[5])) $all "${memory[MemTotal]}" \
    $((memory[MemTotal] - memory[MemAvailable])) "${memory[Cached]}" $((blocks * size)) $(((blocks - free) * size))
}
