#!/bin/sh
# Builds the guest of the real-VM tests in the empty folder $1, for the architecture $2:
# disk.qcow2, vmlinuz, initrd.img, root-key and, in apt/, a repository with packages that
# the disk lacks. Needs root and a Debian mirror. For arm64 it also needs user, mount and
# PID namespaces of its own, in which it registers the emulator.
set -eu
out=$1 arch=$2
root=$out/root

system="systemd-sysv systemd-resolved libpam-systemd dbus-user-session udev kmod cloud-init netplan.io
	openssh-server sudo cron tzdata linux-image-$arch initramfs-tools e2fsprogs iproute2 iptables procps rsync"
clients="busybox-static nftables dnsmasq-base dnsutils ca-certificates"
toolchain="git curl build-essential python3-pip python3-venv nodejs npm docker.io tmux"
absent="gh hello tree"

suite=bookworm skip=''
if [ "$arch" = arm64 ]; then
	suite=trixie skip=--skip=check/qemu,chroot/mount/sys,setup/mknod
	system="$system apparmor sudo-rs"
	toolchain="$toolchain docker-cli"
	mount -t proc proc /proc
	mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
	cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
fi

# The initramfs is made once, at the end, and not by every package that asks.
mkdir -p "$out/apt"
mmdebstrap --mode=root --variant=apt --architectures="$arch" $skip --include="$system $clients $toolchain" \
	--dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/doc/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*' \
	--essential-hook='chroot "$1" dpkg-divert --quiet --local --rename --add /usr/sbin/update-initramfs' \
	--essential-hook='ln -s /bin/true "$1/usr/sbin/update-initramfs"' \
	--essential-hook='cd "$1/var/tmp" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download '"$absent" \
	"$suite" "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}

rm "$root/usr/sbin/update-initramfs"
chroot "$root" dpkg-divert --quiet --local --rename --remove /usr/sbin/update-initramfs
printf '%s\n' virtio_pci virtio_blk virtio_scsi sd_mod ext4 crc32c_generic >"$root/etc/initramfs-tools/modules"
printf '%s\n' MODULES=list COMPRESS=gzip BUSYBOX=n RESUME=none >"$root/etc/initramfs-tools/conf.d/small"
chroot "$root" update-initramfs -c -k all
cp "$root"/boot/vmlinuz-* "$out/vmlinuz"
cp "$root"/boot/initrd.img-* "$out/initrd.img"

chroot "$root" sh -c 'cd /var/tmp && for f in *.deb; do mv "$f" "${f%%_*}.deb"; done && dpkg-scanpackages . >Packages'
mv "$root"/var/tmp/*.deb "$root/var/tmp/Packages" "$out/apt"

# The tests' way in as root, which the VM's user has no part in.
ssh-keygen -q -t ed25519 -N '' -C '' -f "$out/root-key"
install -D -m 600 "$out/root-key.pub" "$root/root/.ssh/authorized_keys"

# Only the cloud-init modules, units and generators that a Lima guest needs: each
# costs time under emulation.
cat >"$root/etc/cloud/cloud.cfg.d/90-test.cfg" <<CFG
datasource_list: [NoCloud]
cloud_init_modules: [bootcmd, write-files, resizefs, mounts, set_hostname, ca-certs, users-groups, ssh]
cloud_final_modules: [scripts-per-boot]
ssh_genkeytypes: [ed25519]
system_info: {network: {renderers: [netplan]}}
CFG
echo 'deb [trusted=yes] http://apt.example.net/debian ./' >"$root/etc/apt/sources.list"
echo '/dev/vda / ext4 defaults 0 0' >"$root/etc/fstab"
chroot "$root" systemctl --quiet enable systemd-networkd systemd-resolved
chroot "$root" systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer \
	e2scrub_all.timer e2scrub_reap.service fstrim.timer getty.target modprobe@.service systemd-pstore.service \
	systemd-binfmt.service dev-hugepages.mount sys-kernel-debug.mount sys-kernel-tracing.mount
# Debian 13's cloud-init is one process, which waits for every stage.
[ "$suite" != bookworm ] || chroot "$root" systemctl --quiet mask cloud-config.service
for generator in cryptsetup debug getty gpt-auto hibernate-resume integritysetup rc-local run system-update sysv veritysetup; do
	rm -f "$root/lib/systemd/system-generators/systemd-$generator-generator"
done
ln -sf ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
: >"$root/etc/machine-id"
rm -f "$root/var/lib/dbus/machine-id" "$root"/etc/ssh/ssh_host_*

mkfs.ext4 -q -d "$root" "$out/disk.raw" 4G
qemu-img convert -O qcow2 "$out/disk.raw" "$out/disk.qcow2"
rm -rf --one-file-system "$root" "$out/disk.raw"
chmod -R a+rX "$out"
chmod 600 "$out/root-key"
