#!/bin/sh
# Runs inside the guest's root, once its packages are installed, and never on the machine that builds it.
set -eu
[ -e /usr/sbin/update-initramfs.distrib ] || { echo 'This is not the root of a test guest.' >&2 && exit 1; }

rm /usr/sbin/update-initramfs
dpkg-divert --quiet --local --rename --remove /usr/sbin/update-initramfs
printf '%s\n' virtio_pci virtio_blk virtio_scsi sd_mod ext4 crc32c_generic >/etc/initramfs-tools/modules
printf '%s\n' MODULES=list COMPRESS=gzip BUSYBOX=n RESUME=none >/etc/initramfs-tools/conf.d/small
update-initramfs -c -k all

cd /var/tmp
for f in *.deb; do mv "$f" "${f%%_*}.deb"; done
dpkg-scanpackages . >Packages

# Only the cloud-init modules, units and generators that a Lima guest needs: each
# costs time under emulation.
cat >/etc/cloud/cloud.cfg.d/90-test.cfg <<CFG
datasource_list: [NoCloud]
cloud_init_modules: [bootcmd, write-files, resizefs, mounts, set_hostname, ca-certs, users-groups, ssh]
cloud_final_modules: [scripts-per-boot]
ssh_genkeytypes: [ed25519]
system_info: {network: {renderers: [netplan]}}
CFG
echo 'deb [trusted=yes] http://apt.example.net/debian ./' >/etc/apt/sources.list
echo '/dev/vda / ext4 defaults 0 0' >/etc/fstab
systemctl --quiet enable systemd-networkd systemd-resolved
systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer \
	e2scrub_all.timer e2scrub_reap.service fstrim.timer getty.target modprobe@.service systemd-pstore.service \
	systemd-binfmt.service dev-hugepages.mount sys-kernel-debug.mount sys-kernel-tracing.mount
# Debian 13's cloud-init is one process, which waits for every stage.
if grep -q bookworm /etc/os-release; then systemctl --quiet mask cloud-config.service; fi
for generator in cryptsetup debug getty gpt-auto hibernate-resume integritysetup rc-local run system-update sysv veritysetup; do
	rm -f "/lib/systemd/system-generators/systemd-$generator-generator"
done
ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
: >/etc/machine-id
rm -f /var/lib/dbus/machine-id /etc/ssh/ssh_host_*
