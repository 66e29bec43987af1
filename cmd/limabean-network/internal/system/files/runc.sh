# Docker, containerd and BuildKit find this before the real runc. It has each
# container trust the VM's roots. If that fails, the container starts without.
option=
for argument; do
	case $option in
	--bundle | -b) %[1]s trust-container "$argument/config.json" >/dev/null 2>&1 ;;
	--process | -p) %[1]s trust-container "$argument" >/dev/null 2>&1 ;;
	esac
	option=$argument
done
exec "$(PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin command -v runc)" "$@"
