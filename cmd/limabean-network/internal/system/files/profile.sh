for limabean_dir in /usr/sbin /sbin /snap/bin; do
	case ":$PATH:" in
	*":$limabean_dir:"*) ;;
	*) PATH="$PATH:$limabean_dir" ;;
	esac
done
unset limabean_dir
# npm, pip and most installers put a user's programs here.
if [ "$(id -u)" != 0 ]; then
	PATH="$HOME/.local/bin:$PATH"
fi
export PATH
