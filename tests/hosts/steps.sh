#!/bin/busybox sh
# shellcheck shell=dash
# Runs on an emulated server. It defines the steps, and then runs /tmp/script, which check.py has made of them. A VM is
# known by the file /store/NAME.vm, so that a later boot finds it.
# shellcheck disable=SC2317  # The script calls the functions.

export PATH=/bin HOME=/tmp RAMET_HOME=/store/home
emulation='mitigations=off init_on_alloc=0 norandmaps'

say() {
  echo "[$(cut -d' ' -f1 /proc/uptime)] $*"
}

# configure HOME [CPU]
configure() {
  RAMET_HOME=/store/$1
  mkdir -p "$RAMET_HOME"
  cat > "$RAMET_HOME/ramet.toml" << END
host.mode = "kvm"
guest.kernel_arguments = "$emulation"
${2:+guest.cpu = \"$2\"}
defaults.egress = "none"
deadlines.boot = "10m"
deadlines.answer = "5m"
END
}

up() {
  configure "$@"
  ramet up
  say "the node is up"
}

down() {
  ramet down
}

# Prints what the probe says, and fails on any fault, or unless the guest's wall clock is the host's.
probe() {
  local before seconds
  before=$(date +%s)
  ramet exec "$(cat "/store/$1.vm")" -- /root/ramet-probe "$2" > /tmp/answer
  say "$1: $(cat /tmp/answer)"
  seconds=$(sed 's/.*"unix_nanos": \([0-9]*\)[0-9]\{9\},.*/\1/' /tmp/answer)
  [ "$seconds" -ge $((before - 1)) ] && [ "$seconds" -le $(($(date +%s) + 1)) ]
}

# boot NAME MEMORY CPUS VECTORS: a size that the home has not had yet makes Debian boot.
boot() {
  ramet create --cpus "$3" --memory "$2" > "/store/$1.vm"
  say "$1 has booted"
  ramet exec "$(cat "/store/$1.vm")" -- sh -c 'cat > /root/ramet-probe; chmod +x /root/ramet-probe' < /bin/ramet-probe
  probe "$1" start
  grep -q "\"vectors\": \"$4\", \"workers\": $3," /tmp/answer
}

# The fork takes the VM's place.
fork() {
  cp "/store/$1.vm" /store/parent.vm
  ramet fork "$(cat /store/parent.vm)" > "/store/$1.vm"
  probe parent check
  ramet rm "$(cat /store/parent.vm)"
  probe "$1" check
}

suspend() {
  ramet suspend "$(cat "/store/$1.vm")"
  say "$1 is suspended"
}

# Its memory must have been loaded on demand.
wake() {
  probe "$1" check
  find /proc/[0-9]*/fd -type l -exec readlink {} \; 2> /dev/null | grep -q 'anon_inode:.userfaultfd'
}

remove() {
  ramet rm "$(cat "/store/$1.vm")"
}

export_vm() {
  ramet export "$(cat "/store/$1.vm")" "/store/$1.ramet"
}

import_vm() {
  ramet import "/store/$1.ramet" > "/store/$1.vm"
}

# expect_refusal NAME TEXT: the import must name what is lacking, and leave nothing.
expect_refusal() {
  local files
  files=$(ls "$RAMET_HOME/files")
  if ramet import "/store/$1.ramet" 2> /tmp/refusal; then
    return 1
  fi
  say "$(cat /tmp/refusal)"
  grep -q "$2" /tmp/refusal
  [ "$(ls "$RAMET_HOME/files")" = "$files" ]
}

# expect_no_wake NAME TEXT: the same for a suspended VM, which must stay so.
expect_no_wake() {
  if ramet resume "$(cat "/store/$1.vm")" 2> /tmp/refusal; then
    return 1
  fi
  say "$(cat /tmp/refusal)"
  grep -q "$2" /tmp/refusal
  ramet ls --state suspended | grep -q "$(cat "/store/$1.vm")"
}

# These skip nothing here, as they must on a software KVM.
test_vcpus() {
  ramet-tests '[vcpu]'
}

selftest() {
  configure selftest
  ramet selftest --directory /store
}

# The control: QEMU with KVM boots the same guest in Ramet's place, which then powers off.
control() {
  cp /guest/root.ext4 /store/control.ext4
  timeout 600 qemu-system-x86_64 -nodefaults -no-user-config -no-reboot -display none -serial stdio -accel kvm -cpu host \
    -machine microvm,pit=off,pic=off -smp "$(nproc)" -m 512 -kernel /guest/vmlinuz -initrd /guest/initramfs \
    -append "console=ttyS0 panic=-1 no_timer_check net.ifnames=0 $emulation systemd.run=\"/bin/echo the guest lives\"" \
    -drive if=none,id=disk,format=raw,file=/store/control.ext4 -device virtio-blk-device,drive=disk \
    -netdev user,id=net,restrict=on -device virtio-net-device,netdev=net < /dev/null | tee /tmp/control | sed 's/^/guest: /'
  rm /store/control.ext4
  grep -q 'reboot: Power down' /tmp/control
}

ip link set lo up
echo madvise > /sys/kernel/mm/transparent_hugepage/enabled
echo 0 > /sys/module/kvm/parameters/report_ignored_msrs
say "Linux $(uname -r) on $(nproc) of$(grep -m1 'model name' /proc/cpuinfo | cut -d: -f2)"

(
  set -e
  # shellcheck disable=SC1091
  . /tmp/script
)
status=$?
[ $status = 0 ] || find /store -maxdepth 2 -name node.log -exec tail -n 60 {} + | sed 's/^/log: /'
kill -KILL -1
sleep 1
umount -r /store
echo "the steps have ended with status $status"
poweroff -f
