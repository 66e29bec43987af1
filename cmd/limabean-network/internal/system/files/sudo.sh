if [ ! -e %s ] || [ "$(id -u)" != %d ]; then
	exec /usr/bin/sudo "$@"
fi
case "$*" in
*"limabean-network apply") exec /usr/bin/sudo "$@" ;;
esac
/usr/bin/sudo "$@" && exit
echo "limabean: this VM is locked, so sudo and Docker are off and no password will work. Install into your home folder, or tell the person what you need." >&2
exit 1
