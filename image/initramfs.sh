#!/usr/bin/busybox sh
# PID 1 of the initramfs: finds the disk that the firmware booted, mounts its system slot and hands over to /init.
# Starting a program is slow under emulation, so the usual path starts few.

export PATH=/usr/bin:/usr/sbin
EFI=/sys/firmware/efi/efivars
SYSTEMD=4a67b082-0a4c-41cf-b6c7-440b29bb8c4f
GLOBAL=8be4df61-93ca-11d2-aa0d-00e098032b8c

# Through the kernel's log, which reaches every console.
say() { echo "<2>cairn: $*" >/dev/kmsg; }

# When PID 1 exits the kernel panics, and a panic reboots.
fail() {
  say "$* Rebooting in 30 seconds."
  sleep 30
  exit 1
}

# Loads drivers for the devices on the given buses that have not been tried yet.
load_drivers() {
  local bus file alias new=
  for bus; do
    for file in /sys/bus/$bus/devices/*/modalias; do
      [ -r "$file" ] && read -r alias <"$file" || continue
      case "$tried " in *" $alias "*) continue ;; esac
      tried="$tried $alias" new="$new $alias"
    done
  done
  [ -z "$new" ] || modprobe -qa $new
}

# Whether the first partition of disk $1 is the ESP that the boot loader ran from.
has_our_esp() {
  local sector format='1/4 "%08X-" 2/2 "%04X-" 2/1 "%02X" 1/1 "-%02X" 5/1 "%02X"'
  read -r sector <"/sys/block/$1/queue/logical_block_size"
  [ "$(hexdump -v -s $((2 * sector + 16)) -n 16 -e "$format" "/dev/$1" 2>/dev/null)" = "$esp" ]
}

# Whether disk $1 is at the PCI address in the firmware's boot entry. It tells byte-for-byte copies apart.
at_boot_address() {
  local part nodes= IFS=/
  cd -P "/sys/block/$1"
  for part in $PWD; do
    case $part in ????:??:??.?) nodes="${nodes}010106000${part##*.}${part:8:2}" ;; esac
  done
  cd /
  # The entry's path is a root bridge (PNP0A03 or PNP0A08, then its number), the PCI nodes, then a node of another kind.
  case ${boot_entry#*d0410[38]0a????????} in "$nodes"0[34]* | "$nodes"7f*) [ -n "$nodes" ] ;; *) false ;; esac
}

# Sets $copies to the disks that have our ESP, and $addressed to those of them at the boot address.
survey() {
  local path name
  copies= addressed=
  for path in /sys/block/*; do
    name=${path##*/}
    set -- "$path/$name"*"$partition"
    [ -e "$1" ] && has_our_esp "$name" || continue
    copies="$copies $name"
    at_boot_address "$name" && addressed="$addressed $name"
  done
}

# Sets $disk. Virtio goes first: where it has the disk, no other controller needs to be waited for.
find_disk() {
  local round=0 settled=0
  load_drivers virtio
  while :; do
    survey
    set -- $addressed
    [ $# = 1 ] && disk=$1 && return
    set -- $copies
    # The firmware's entry may give no address. Then a copy on a slower controller gets a moment to show itself.
    [ $# = 0 ] || settled=$((settled + 1))
    if [ $settled -gt 10 ]; then
      [ $# = 1 ] && disk=$1 && return
      fail "Disks$copies are copies with the same GUIDs. Remove all but one, or write each with cairnctl image write."
    fi
    round=$((round + 1))
    [ $round = 50 ] && say "Waiting for the boot disk, whose ESP has the GUID $esp."
    [ $round = 900 ] && fail "The boot disk did not appear. This image may lack a driver for its controller."
    [ $round = 1 ] || sleep 0.1
    load_drivers pci virtio vmbus xen acpi platform usb scsi mmc
  done
}

# BusyBox finds its own commands through /proc.
/usr/bin/busybox mount -t proc -o nosuid,nodev,noexec proc /proc
mount -t devtmpfs -o nosuid,mode=755 dev /dev
mount -t sysfs -o nosuid,nodev,noexec sys /sys
modprobe -a crc32c_generic efivarfs erofs
mount -t efivarfs -o ro efivarfs $EFI

read -r command_line </proc/cmdline
case " $command_line " in
*" cairn.slot=a "*) partition=2 ;;
*" cairn.slot=b "*) partition=3 ;;
*) fail "The kernel's command line has no cairn.slot." ;;
esac

# A variable is four bytes of attributes, then its value; this one is UTF-16.
esp=$(tr -dc '0-9A-Fa-f-' <$EFI/LoaderDevicePartUUID-$SYSTEMD | tr a-f A-F)
[ -n "$esp" ] || fail "The boot loader did not say which disk it ran from. Boot from the disk, in UEFI mode."
entry=$(hexdump -e '1/4 "%x " 1/2 "%04X"' $EFI/BootCurrent-$GLOBAL 2>/dev/null)
boot_entry=$(hexdump -v -e '1/1 "%02x"' "$EFI/Boot${entry#* }-$GLOBAL" 2>/dev/null)

find_disk
case $disk in *[0-9]) slot=/dev/${disk}p$partition ;; *) slot=/dev/$disk$partition ;; esac
mount -t erofs -o ro "$slot" /root || fail "The system on $slot cannot be mounted. Write the image to the disk again."

umount $EFI
mount -t tmpfs -o nosuid,nodev,mode=755 run /root/run
for name in dev sys proc; do mount -o move /$name /root/$name; done
export CAIRN_BOOT_DISK=$disk
exec /usr/bin/busybox switch_root /root /init
