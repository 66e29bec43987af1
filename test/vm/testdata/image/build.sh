#!/bin/sh
# Builds the guest of the real-VM tests in the empty folder $1, for the architecture $2:
# disk.qcow2, vmlinuz, initrd.img, root-key and, in apt/, a repository with packages that
# the disk lacks. Needs root and a Debian mirror. $3 is the command that emulates the
# guest, and $4 its kernel's options.
set -eu
out=$1 arch=$2 emulator=$3 kernel_options=$4
root=$out/root here=$(dirname "$0")

system="systemd-sysv systemd-resolved libpam-systemd dbus-user-session udev kmod cloud-init netplan.io
	openssh-server sudo cron tzdata linux-image-$arch initramfs-tools e2fsprogs iproute2 iptables procps rsync"
clients="busybox-static nftables dnsmasq-base dnsutils ca-certificates"
toolchain="git curl build-essential python3-pip python3-venv nodejs npm docker.io tmux"
absent="gh hello tree"

# bootstrap makes the root of the suite $1, with further options for mmdebstrap.
bootstrap() {
	suite=$1
	shift
	mmdebstrap --mode=root --architectures="$arch" "$@" \
		--dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/doc/*' \
		--dpkgopt='path-exclude=/usr/share/locale/*' \
		--extract-hook='cd "$1/var/tmp" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download '"$absent" \
		"$suite" "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
}

# The initramfs is made once, by configure.sh, and not by every package that asks.
native() {
	bootstrap bookworm --variant=apt --include="$system $clients $toolchain" \
		--essential-hook='chroot "$1" dpkg-divert --quiet --local --rename --add /usr/sbin/update-initramfs' \
		--essential-hook='ln -s /bin/true "$1/usr/sbin/update-initramfs"'
	chroot "$root" sh -c "$(cat "$here/configure.sh")"
}

# This machine can't run arm64 programs, and registering an emulator would change its kernel's
# settings. So it only extracts a base system, which QEMU boots to install the rest.
emulated() {
	base='apt mawk mount' rest=$(echo "$system $clients $toolchain apparmor sudo-rs docker-cli" | xargs)
	download='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq --download-only -o Dir::Cache::archives="$1/install" install'
	bootstrap trixie --variant=extract --skip=check/qemu,chroot/mount \
		--include='?essential' --include="$base" \
		--extract-hook='mkdir -p "$1/install/partial" "$1/install/base"' \
		--extract-hook="$download '?essential' $base"' && ln "$1"/install/*.deb "$1/install/base"' \
		--extract-hook="$download $rest"
	dpkg-deb --fsys-tarfile "$root"/install/linux-image-[0-9]*.deb | tar -xO --wildcards './boot/vmlinuz-*' >"$out/vmlinuz"
	install "$here/install.sh" "$here/configure.sh" "$root/install"
	(cd "$root" && find . | cpio --quiet -o -H newc) >"$out/initrd.img"
	truncate -s 4G "$out/root.tar"
	$emulator -smp 2 -m 4096 \
		-nodefaults -display none -serial stdio -no-reboot -drive if=virtio,format=raw,file="$out/root.tar" \
		-kernel "$out/vmlinuz" -initrd "$out/initrd.img" \
		-append "rdinit=/install/install.sh panic=-1 $kernel_options" </dev/null
	rm -rf --one-file-system "$root"
	mkdir "$root"
	tar -x -f "$out/root.tar" -C "$root" --numeric-owner --xattrs --xattrs-include='*' .
	rm "$out/root.tar"
}

if [ "$arch" = arm64 ]; then emulated; else native; fi

cp "$root"/boot/vmlinuz-* "$out/vmlinuz"
cp "$root"/boot/initrd.img-* "$out/initrd.img"
mkdir "$out/apt"
mv "$root"/var/tmp/*.deb "$root/var/tmp/Packages" "$out/apt"

# The tests' way in as root, which the VM's user has no part in.
ssh-keygen -q -t ed25519 -N '' -C '' -f "$out/root-key"
install -D -m 600 "$out/root-key.pub" "$root/root/.ssh/authorized_keys"

mkfs.ext4 -q -d "$root" "$out/disk.raw" 4G
qemu-img convert -O qcow2 "$out/disk.raw" "$out/disk.qcow2"
rm -rf --one-file-system "$root" "$out/disk.raw"
chmod -R a+rX "$out"
chmod 600 "$out/root-key"
