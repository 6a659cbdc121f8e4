#!/usr/bin/busybox sh
# PID 1 of the initramfs: finds the disk that the firmware booted, mounts its slot under dm-verity and hands over to /init.
# A kernel that no boot loader has started is that of an installation medium, whose system is a file.
# Starting a program is slow under emulation, so the usual path starts few.

export PATH=/usr/bin:/usr/sbin
EFI=/sys/firmware/efi/efivars
SYSTEMD=4a67b082-0a4c-41cf-b6c7-440b29bb8c4f
GLOBAL=8be4df61-93ca-11d2-aa0d-00e098032b8c
# systemd's stub puts a signed kernel's section .pcrsig here.
CREDENTIALS=/.extra/tpm2-pcr-signature.json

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

# Mounts the ISO that holds this kernel's system. A network boot has put the same files there already.
find_medium() {
  local path round=0
  modprobe -a loop isofs
  until [ -e /medium/cairn/system ]; do
    round=$((round + 1))
    [ $round = 10 ] && say "Waiting for the installation medium."
    [ $round = 90 ] && fail "The installation medium did not appear. Write the ISO to it unchanged, as dd does."
    [ $round = 1 ] || sleep 1
    load_drivers pci virtio vmbus xen acpi platform usb scsi mmc
    for path in /sys/block/*; do
      disk=${path##*/}
      mount -t iso9660 -o ro "/dev/$disk" /medium 2>/dev/null || continue
      head -c 262144 /medium/cairn/kernel.efi 2>/dev/null | grep -q "cairn.verity=$verity" && return
      umount /medium
    done
  done
}

# Maps the slot as /dev/mapper/$1. Further words are dm-verity's options.
map_slot() {
  local name=$1 blocks=${verity%:*}
  shift
  DM_DISABLE_UDEV=1 dmsetup create "$name" --readonly --table \
    "0 $((blocks * 8)) verity 1 $device $device 4096 4096 $blocks $blocks blake2b-512 ${verity#*:} - $# $*"
}

slot_is_whole() {
  map_slot cairn-check && dd if=/dev/mapper/cairn-check of=/dev/null bs=1M 2>/dev/null || return 1
  DM_DISABLE_UDEV=1 dmsetup remove cairn-check || :
}

# Takes this slot out of the boot order and reboots, if the other is good. lib/formats/slot-entries.ts explains the names.
give_up_slot() {
  local other file
  if modprobe -a vfat nls_cp437 nls_ascii nls_utf8 && mount -t vfat "${partitions}1" /root; then
    cd /root/EFI/Linux
    for other in cairn-*.efi; do
      case $other in *+* | cairn-$generation-*) continue ;; esac
      [ -s "$other" ] || continue
      say "The system in slot $slot is damaged. Falling back to $other."
      for file in cairn-$generation-*.efi; do
        other=${file%.efi}
        echo "it is damaged: a block of its root cannot be read, or does not match its hash" >"${other%+*}.failed"
        sync
        rm "$file"
      done
      cd / && umount /root && reboot -f
    done
    cd / && umount /root
  fi
  say "The system in slot $slot is damaged, and the other slot holds no good one. This machine has stopped."
  while :; do sleep 3600; done
}

# A system on trial may hang before it gets as far as feeding the watchdog. Killed, this program leaves it running.
arm_watchdog() {
  local try state seconds
  load_drivers pci acpi platform
  [ -e /dev/watchdog0 ] || modprobe softdog soft_panic=1
  watchdog -F -T 120 -t 60 /dev/watchdog0 &
  # A device that cannot wait so long keeps its own timeout.
  for try in $(seq 50); do
    sleep 0.1
    read -r state </sys/class/watchdog/watchdog0/state
    read -r seconds </sys/class/watchdog/watchdog0/timeout
    [ "$state $seconds" = "active 120" ] && break
  done
  kill -KILL $!
  wait
}

# BusyBox finds its own commands through /proc.
/usr/bin/busybox mount -t proc -o nosuid,nodev,noexec proc /proc
mount -t devtmpfs -o nosuid,mode=755 dev /dev
mount -t sysfs -o nosuid,nodev,noexec sys /sys
modprobe -a crc32c_generic efivarfs erofs efi-pstore blake2b_generic dm-verity
mount -t efivarfs -o ro efivarfs $EFI

read -r command_line </proc/cmdline
verity=${command_line#*cairn.verity=}
verity=${verity%% *}

# Sets $disk, $slot and $device, and gives up a slot that is damaged.
choose_slot() {
  # A variable is four bytes of attributes, then its value; these two are UTF-16. After a kexec the variables are still
  # those of the firmware's last boot, so the command line names the entry, and whether it is on trial.
  case $command_line in
  *" cairn.entry="*)
    selected=${command_line#* cairn.entry=}
    selected=${selected%% *}
    counted=${selected##*-}
    ;;
  *)
    selected=$(tr -dc '0-9a-z-' <$EFI/LoaderEntrySelected-$SYSTEMD)
    [ ! -e $EFI/LoaderBootCountPath-$SYSTEMD ] || counted=trial
    ;;
  esac
  IFS=- read -r _ generation slot _ <<END
$selected
END
  case $slot in
  a) partition=2 ;;
  b) partition=3 ;;
  *) fail "The boot loader did not say which slot it started. Boot from the disk, in UEFI mode." ;;
  esac
  esp=$(tr -dc '0-9A-Fa-f-' <$EFI/LoaderDevicePartUUID-$SYSTEMD | tr a-f A-F)
  [ -n "$esp" ] || fail "The boot loader did not say which disk it ran from. Boot from the disk, in UEFI mode."
  entry=$(hexdump -e '1/4 "%x " 1/2 "%04X"' $EFI/BootCurrent-$GLOBAL 2>/dev/null)
  boot_entry=$(hexdump -v -e '1/1 "%02x"' "$EFI/Boot${entry#* }-$GLOBAL" 2>/dev/null)

  find_disk
  case $disk in *[0-9]) partitions=/dev/${disk}p ;; *) partitions=/dev/$disk ;; esac
  device=$partitions$partition

  # A changed block panics the kernel, which leaves its log in the firmware until an init has read it. So after any panic
  # the whole slot is checked first.
  set -- $EFI/dump-type0-*
  [ ! -e "$1" ] || slot_is_whole || give_up_slot
  [ "$counted" != trial ] || arm_watchdog
}

if [ -e $EFI/LoaderEntrySelected-$SYSTEMD ]; then
  choose_slot
else
  find_medium
  device=$(losetup -f)
  losetup -r "$device" /medium/cairn/system
fi
map_slot cairn-root panic_on_corruption && mount -t erofs -o ro /dev/mapper/cairn-root /root ||
  fail "The system on $device cannot be mounted."

mount -t tmpfs -o nosuid,nodev,mode=755 run /root/run
if [ -e $EFI/SecureBoot-$GLOBAL ] || [ -e $CREDENTIALS ]; then
  mkdir /root/run/secure-boot
  cp $EFI/SecureBoot-$GLOBAL /root/run/secure-boot/state 2>/dev/null
  cp $CREDENTIALS /root/run/secure-boot/credentials.json 2>/dev/null
fi
umount $EFI
if [ -n "$slot" ]; then
  export CAIRN_BOOT_DISK=$disk CAIRN_BOOT_SLOT=$slot
else
  # switch_root deletes the initramfs, but the loop device keeps the system. A network boot has no disk.
  mkdir -p /root/run/medium/cairn
  for name in kernel.efi parameters.yaml; do cp /medium/cairn/$name /root/run/medium/cairn 2>/dev/null; done
  ln -s "$device" /root/run/medium/cairn/system
  export CAIRN_BOOT_MEDIUM=${disk:-network}
fi
for name in dev sys proc; do mount -o move /$name /root/$name; done
exec /usr/bin/busybox switch_root /root /init
