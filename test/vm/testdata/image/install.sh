#!/bin/sh
# The first process of the VM that installs the arm64 guest. Its root is in memory. It installs
# the packages in /install, and writes the finished root to its disk as a tar archive.
set -eu
[ $$ = 1 ]
export PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive LC_ALL=C.UTF-8
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /run
mount -o remount,size=90% /

# No package may start its service here.
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d

dpkg --install --force-depends /install/base/base-passwd_*.deb
dpkg --install --force-depends /install/base/*.deb
dpkg-divert --quiet --local --rename --add /usr/sbin/update-initramfs
ln -s /bin/true /usr/sbin/update-initramfs
# The base system's packages, which have a second link in base/, are installed already.
find /install -maxdepth 1 -name '*.deb' -links 1 -exec apt-get -qy -o Dpkg::Use-Pty=0 install {} +
/install/configure.sh
rm /usr/sbin/policy-rc.d

modprobe -a virtio_pci virtio_blk
tar -c -C / --one-file-system --numeric-owner --xattrs --exclude=./install . | dd of=/dev/vda bs=1M conv=fsync status=none

# Powering off takes a moment, and the kernel panics if this process ends first.
echo o >/proc/sysrq-trigger
sleep 60
