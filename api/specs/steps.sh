#!/bin/bash
# The steps of a recipe, as they run in a guest. The node has this text built in, and runs it with `bash -c`, so it
# needs nothing of the image but Debian. $0 names the step. What users wrote comes as arguments or as input.
set -euo pipefail
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive

# add_user NAME yes|no [GROUP...]
add_user() {
  local name=$1 sudo=$2 group
  shift 2
  getent passwd "$name" > /dev/null || useradd --create-home --shell /bin/bash "$name"
  for group in "$@"; do
    groupadd --force "$group"
    usermod --append --groups "$group" "$name"
  done
  if [[ $sudo == yes ]]; then
    (umask 0337 && echo "$name ALL=(ALL:ALL) NOPASSWD: ALL" > "/etc/sudoers.d/ramet-${name//./-}")
  fi
}

# ramet-agent reads the variables itself. Services, login shells and SSH sessions get them from this script.
install_loader() {
  [[ ! -e /etc/ramet/load.sh ]] || return 0
  mkdir -p /etc/ramet/services
  cat > /etc/ramet/load.sh << 'END'
for ramet_file in /etc/ramet/environment /etc/ramet/secrets; do
  [ ! -r $ramet_file ] || while IFS= read -r -d '' ramet_item; do
    export "$ramet_item" 2> /dev/null || true
  done < $ramet_file
done
unset ramet_file ramet_item
END
  # shellcheck disable=SC2016  # those shells expand them
  {
    echo '[ -z "${BASH_VERSION-}" ] || . /etc/ramet/load.sh' > /etc/profile.d/ramet-environment.sh
    sed -i '1i [ -z "${SSH_CONNECTION-}" ] || . /etc/ramet/load.sh' /etc/bash.bashrc
  }
}

# add_variables environment|secrets, with items NAME=VALUE as input, each ended by a NUL byte.
add_variables() {
  install_loader
  cat >> "/etc/ramet/$1"
}

# replace_secrets, with the new ones as input, if any. The services that have read the old ones start again.
replace_secrets() {
  local file=/etc/ramet/secrets service started
  local -a items informed=()
  mapfile -d '' items
  if [[ -e $file ]]; then
    for service in /etc/ramet/services/*; do
      [[ -e $service && $service != *.health ]] || continue
      started=$(systemctl show --value --timestamp=unix --property=ExecMainStartTimestamp "${service##*/}.service")
      [[ $started != @* ]] || ((${started#@} < $(stat --format=%Y $file))) || informed+=("${service##*/}.service")
    done
    # Overwritten, or its blocks could be read from the disk.
    shred --iterations=0 --zero --remove=unlink $file
  fi
  ((${#items[@]} == 0)) || printf '%s\0' "${items[@]}" | add_variables secrets
  ((${#informed[@]} == 0)) || printf '%s\n' "${informed[@]}" >> /etc/ramet/secret-readers
  restart_secret_readers
}

# The list stays, since the secrets that replace the old ones may come in a later step.
restart_secret_readers() {
  local -a readers
  [[ -e /etc/ramet/secret-readers ]] || return 0
  mapfile -t readers < <(sort --unique /etc/ramet/secret-readers)
  systemctl reset-failed -- "${readers[@]}"
  systemctl restart -- "${readers[@]}"
}

# set_directory PATH OWNER
set_directory() {
  install_loader
  [[ -d $1 ]] || { mkdir -p -- "$1" && chown -- "$2:" "$1"; }
  printf 'RAMET_WORKDIR=%s\0' "$1" >> /etc/ramet/environment
}

# require_user USER, as the default user. The agent in an earlier release's snapshot knows of none.
require_user() {
  ((EUID != 0)) || [[ $(id --user -- "${1%%:*}") == 0 ]] ||
    { echo "this snapshot's agent is too old to have a default user; make the VM from an image" && return 1; }
}

# grow_disk BYTES. The kernel learns of the new size by an interrupt.
grow_disk() {
  until (($(< /sys/block/vda/size) * 512 >= $1)); do
    sleep 0.05
  done
  resize2fs /dev/vda
}

add_entrypoint() {
  echo "only an OCI image has an entry point"
  return 1
}

install_packages() {
  apt-get --quiet --error-on=any update
  apt-get --quiet --yes --no-install-recommends -o Dpkg::Options::=--force-confold install -- "$@"
  apt-get clean
}

install_node() {
  command -v npm > /dev/null || install_packages nodejs npm
}

# install_bun VERSION. The baseline build, since a VM may wake on a CPU without AVX2.
install_bun() {
  install_node
  cd "$(mktemp --directory)"
  npm pack --loglevel=error --cache=cache --no-update-notifier "@oven/bun-linux-x64-baseline@$1"
  tar --extract --no-same-owner --file ./*.tgz --directory /usr/local --strip-components=1 package/bin/bun
  chmod 755 /usr/local/bin/bun
  ln --symbolic --force bun /usr/local/bin/bunx
  rm -r "$PWD"
}

# guest_url_of URL HOSTED: prints where this guest finds a repository, if it has a grant for it.
guest_url_of() {
  local url=$1 hosted=$2 node=http://127.0.0.1:702
  [[ ! $url =~ ^(https?://)[^/@]*@(.*)$ ]] || url=${BASH_REMATCH[1]}${BASH_REMATCH[2]}
  if [[ $url == "$node"/* ]]; then
    echo "$url"
  elif [[ -n $hosted && $url == "$hosted"* ]]; then
    echo "$node/${url#"$hosted"}"
  elif [[ $url =~ ^(https?)://(.*)$ ]]; then
    echo "$node/${BASH_REMATCH[1]}/${BASH_REMATCH[2]}"
  elif [[ $url =~ ^(ssh|git)://([^/@]*@)?([^/:]+)(:[0-9]+)?/(.*)$ ]]; then
    echo "$node/https/${BASH_REMATCH[3]}/${BASH_REMATCH[5]}"
  elif [[ $url =~ ^([^/@]*@)?([^/:]+):/?(.*)$ ]]; then
    echo "$node/https/${BASH_REMATCH[2]}/${BASH_REMATCH[3]}"
  fi
}

# A cached step prints nothing, so the guest keeps the list too.
leave_out() {
  echo "left out: $*" | tee --append /etc/ramet/left-out
}

# Completes the checkout in the working directory with the submodules that are granted, and names the rest.
complete_checkout() {
  local depth=$1 hosted=$2 entry name path url granted
  local -a entries=() pointers
  mapfile -d '' pointers < <(git ls-files -z -- ':(attr:filter=lfs)')
  ((${#pointers[@]} == 0)) ||
    leave_out "the content of Git LFS files in $PWD, which are only pointers: ${#pointers[@]}, such as ${pointers[0]}"
  [[ ! -f .gitmodules ]] || mapfile -d '' entries < <(git config --null --file .gitmodules --get-regexp '^submodule\..*\.path$')
  for entry in "${entries[@]}"; do
    name=${entry%%$'\n'*}
    name=${name%.path}
    path=${entry#*$'\n'}
    [[ $(git --literal-pathspecs ls-files --stage -- "$path" 2> /dev/null) == 160000\ * ]] || continue
    git --literal-pathspecs submodule --quiet init -- "$path"
    url=$(git config "$name.url")
    granted=$(guest_url_of "$url" "$hosted")
    if ((depth >= 8)); then
      leave_out "the submodule $PWD/$path, which is nested more than 8 deep"
    elif [[ -z $granted || $(git ls-remote -- "$granted" HEAD 2>&1) == *'this VM has no grant for'* ]]; then
      leave_out "the submodule $PWD/$path, since no grant lets this VM read $url"
    else
      git config "$name.url" "$granted"
      git --literal-pathspecs submodule --quiet update --checkout -- "$path"
      (cd -- "./$path" && complete_checkout $((depth + 1)) "$hosted")
    fi
  done
}

# check_out URL PATH OWNER COMMIT BRANCH HOSTED. Any of the last three may be empty. The URLs of the tenant's
# repositories begin with HOSTED.
check_out() {
  local url=$1 path=$2 owner=$3 commit=$4 branch=$5
  if [[ ! -e /etc/ramet/gitconfig ]]; then
    install_loader
    printf '%s\n' '[user]' 'name = Ramet VM' 'email = vm@ramet.invalid' '[push]' 'autoSetupRemote = true' \
      '[safe]' 'directory = *' '[http "http://127.0.0.1:702"]' 'proxy =' > /etc/ramet/gitconfig
    printf '%s\n' '[include]' 'path = /etc/ramet/gitconfig' >> /etc/gitconfig
  fi
  git clone --quiet --no-checkout -- "$url" "$path"
  cd -- "$path"
  [[ -z $commit ]] || git cat-file -e "$commit" || git fetch --quiet origin "$commit"
  if [[ -z $commit ]]; then
    git symbolic-ref HEAD "refs/heads/$branch"
  elif [[ -z $branch ]]; then
    git checkout --quiet --detach "$commit"
  else
    git checkout --quiet -B "$branch" "$commit"
    git config "branch.$branch.remote" origin
    git config "branch.$branch.merge" "refs/heads/$branch"
  fi
  complete_checkout 0 "$6"
  [[ $owner == root ]] || chown --recursive -- "$owner:" .
}

# write_file PATH MODE, with the content as input.
write_file() {
  [[ $1 != ?*/* ]] || mkdir -p -- "${1%/*}"
  cat > "$1"
  chmod -- "$2" "$1"
}

# add_service NAME USER DIRECTORY [PORT HEALTH_PATH SECONDS], with its command as input.
add_service() {
  local name=$1 user=$2 directory=$3
  getent passwd "$user" > /dev/null || { echo "there is no user $user" && return 1; }
  install_loader
  {
    # shellcheck disable=SC2016  # the service expands them
    echo '. /etc/ramet/load.sh; cd "${RAMET_WORKDIR:-$HOME}" || cd /'
    [[ -z $directory ]] || printf 'cd -- %q\n' "$directory"
    (($# == 3)) || printf 'export PORT=%q\n' "$4"
    cat
  } > "/etc/ramet/services/$name"
  (($# == 3)) || printf '%s\0' "${@:4}" > "/etc/ramet/services/$name.health"
  cat > "/etc/systemd/system/$name.service" << END
[Unit]
Description=$name
StartLimitIntervalSec=0

[Service]
Type=exec
User=$user
Environment=LANG=C.UTF-8
ExecStart=/bin/bash -e /etc/ramet/services/$name
SyslogIdentifier=$name
Restart=on-failure
RestartSec=1
TimeoutStopSec=10

[Install]
WantedBy=multi-user.target
END
  systemctl --quiet enable "$name.service"
}

# The node takes this status for `notFound`.
require_service() {
  [[ $(systemctl show --value --property=LoadState "$1.service") != not-found ]] || exit 44
}

give_up() {
  journalctl --sync
  journalctl --quiet --no-pager --output=cat --lines=30 --unit="$1.service"
  echo "$2"
  exit 1
}

# start_service NAME SECONDS, or restarts it. The dev server must answer, and any other last for so long.
start_service() {
  local name=$1 status state
  local -a health
  require_service "$name"
  systemctl restart "$name.service" || give_up "$name" "$name did not start"
  if [[ ! -e /etc/ramet/services/$name.health ]]; then
    sleep "$2"
    state=$(systemctl show --property=Result,NRestarts "$name.service")
    [[ $state == *Result=success* && $state == *NRestarts=0* ]] || give_up "$name" "$name failed at its start"
    return
  fi
  mapfile -d '' health < "/etc/ramet/services/$name.health"
  local url=http://localhost:${health[0]}${health[1]}
  SECONDS=0
  until status=$(curl --silent --fail --globoff --noproxy '*' --output /dev/null --write-out '%{http_code}' \
    --max-time $((health[2] > SECONDS ? health[2] - SECONDS : 1)) "$url"); do
    state=$(systemctl show --property=ActiveState,NRestarts "$name.service")
    if [[ $state == *=inactive* || $state =~ NRestarts=([3-9]|[0-9][0-9]) ]]; then
      give_up "$name" "it ended, and never answered at $url"
    elif ((SECONDS >= health[2])); then
      give_up "$name" "it was not healthy within ${health[2]} s: $url gave ${status/#000/no answer}"
    fi
    sleep 0.1
  done
}

# read_log NAME JOURNALCTL_OPTION...
read_log() {
  require_service "$1"
  journalctl --sync
  exec journalctl --quiet --no-pager --output=cat --unit="$1.service" "${@:2}"
}

"$0" "$@"
