const IMAGE = ["image"];
const SECURE_BOOT = ["secure-boot", "test"];
const FABRIC = ["qemu", "sandbox"];

/**
 * Everything that Cairn needs of its host. `debian` is the package to install; it counts as present when all its
 * `programs` are on the PATH and one of its `files` exists. `purposes` are image, secure-boot, write, serve, qemu,
 * sandbox and test.
 */
export const REQUIREMENTS = [
  { debian: "mmdebstrap", programs: ["mmdebstrap"], purposes: IMAGE },
  { debian: "apt", programs: ["apt-get", "apt-cache"], purposes: IMAGE },
  { debian: "dpkg", programs: ["dpkg-deb"], purposes: IMAGE },
  { debian: "gpg", programs: ["gpg"], purposes: IMAGE },
  { debian: "debian-archive-keyring", files: ["/usr/share/keyrings/debian-archive-keyring.gpg"], purposes: IMAGE },
  { debian: "binutils", programs: ["objcopy", "objdump", "readelf", "strip"], purposes: ["image", "secure-boot"] },
  { debian: "xz-utils", programs: ["xz"], purposes: IMAGE },
  { debian: "zstd", programs: ["zstd"], purposes: ["image", "test"] },
  { debian: "dosfstools", programs: ["mkfs.fat"], purposes: ["image", "write", "qemu"] },
  { debian: "mtools", programs: ["mcopy"], purposes: ["image", "write", "qemu"] },
  { debian: "fdisk", programs: ["fdisk", "sfdisk"], purposes: ["image", "write", "qemu"] },
  { debian: "xorriso", programs: ["xorriso"], purposes: ["image", "qemu"] },
  { debian: "qemu-utils", programs: ["qemu-img"], purposes: ["image", "qemu"] },
  {
    debian: "util-linux",
    programs: ["flock", "lsblk", "nsenter", "setpriv", "unshare"],
    purposes: ["image", "write", ...FABRIC],
  },
  { debian: "mount", programs: ["mount", "umount", "losetup"], purposes: ["write", "sandbox"] },
  { debian: "qemu-system-x86", programs: ["qemu-system-x86_64"], purposes: ["qemu"] },
  { debian: "ovmf", files: ["/usr/share/OVMF", "/usr/share/edk2"], purposes: ["qemu"] },
  { debian: "swtpm-tools", programs: ["swtpm_setup"], purposes: ["qemu"] },
  { debian: "swtpm", programs: ["swtpm"], purposes: ["qemu"] },
  { debian: "dnsmasq-base", programs: ["dnsmasq"], purposes: [...FABRIC, "serve"] },
  { debian: "nftables", programs: ["nft"], purposes: FABRIC },
  { debian: "iproute2", programs: ["ip"], purposes: FABRIC },
  { debian: "slirp4netns", programs: ["slirp4netns"], purposes: FABRIC },
  { debian: "openssl", programs: ["openssl"], purposes: SECURE_BOOT },
  { debian: "sbsigntool", programs: ["sbsign"], purposes: SECURE_BOOT },
  { debian: "efitools", programs: ["cert-to-efi-sig-list", "sign-efi-sig-list"], purposes: SECURE_BOOT },
  { debian: "cloud-image-utils", programs: ["cloud-localds"], purposes: ["test"] },
  { debian: "tmux", programs: ["tmux"], purposes: ["test"] },
  { debian: "dnsperf", programs: ["dnsperf"], purposes: ["test"] },
  { debian: "bsdutils", programs: ["script"], purposes: ["test"] },
  { debian: "cryptsetup-bin", programs: ["cryptsetup"], purposes: ["test"] },
  { debian: "tpm2-tools", programs: ["tpm2"], purposes: ["test"] },
  { debian: "e2fsprogs", programs: ["mkfs.ext4"], purposes: ["test"] },
  {
    programs: ["micromamba"],
    purposes: ["image", "test"],
    advice: "one file, from https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html",
  },
];
