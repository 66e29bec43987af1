#!/bin/sh
# Makes sure that the named programs are there, or with no arguments all that
# `make test` needs. It installs missing ones with apt, and otherwise names them.
set -eu
PATH=$PATH:/usr/sbin:/sbin

if [ "$(uname -s)" != Linux ]; then
	echo "The lab is made of Linux namespaces. Run this on Linux, such as in a Lima VM." >&2
	exit 1
fi
[ $# -gt 0 ] || set -- nsenter ip nft curl git git-lfs dig busybox dnsmasq tinyproxy ssh sudo gcc gh node npm requests pip3 tmux wget certutil make gpg gpg-agent gpgv mvn bwrap

# package prints the Debian and Ubuntu packages that provide a program.
package() {
	case $1 in
	busybox) echo busybox-static ;;
	bwrap) echo bubblewrap ;;
	certutil) echo libnss3-tools ;;
	dig) echo bind9-dnsutils ;;
	dnsmasq) echo dnsmasq-base ;;
	gcc) echo gcc libc6-dev ;; # for the race detector
	ip) echo iproute2 ;;
	javac) echo default-jdk-headless ;;
	mvn) echo maven ;;
	nft) echo nftables ;;
	node) echo nodejs ;;
	nsenter) echo util-linux ;;
	pip3) echo python3-pip ;;
	requests) echo python3-requests ;;
	ssh) echo openssh-client ;;
	tinyproxy) echo tinyproxy-bin ;; # without the service
	*) echo "$1" ;;
	esac
}

present() {
	case $1 in
	requests) /usr/bin/python3 -c 'import requests' 2>/dev/null ;;
	*) command -v "$1" >/dev/null ;;
	esac
}

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif [ -t 0 ]; then
		sudo "$@"
	else
		sudo -n "$@"
	fi
}

missing='' packages=''
for program; do
	if ! present "$program"; then
		missing="$missing $program" packages="$packages $(package "$program")"
	fi
done
[ -n "$missing" ] || exit 0

if command -v apt-get >/dev/null; then
	echo "Installing$packages" >&2
	as_root apt-get update -qq || true # the lists in hand may do
	# shellcheck disable=SC2086 # a list of words
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $packages >&2 && exit 0
fi
echo "Install these programs, then try again:$missing" >&2
echo "On Debian and Ubuntu: sudo apt-get install$packages" >&2
exit 1
