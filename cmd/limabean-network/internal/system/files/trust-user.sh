# Has the clients that read only a user's own files trust the roots in the files
# $3 and on. $1 is the user's home, and $2 the system's bundle.
home=$1 bundle=$2
shift 2
rebar=$home/.config/rebar3/rebar.config
if [ ! -e "$rebar" ]; then
	mkdir -p "${rebar%/*}"
	echo "{ssl_cacerts_path, \"$bundle\"}." >"$rebar"
fi

# Chromium reads the NSS database.
command -v certutil >/dev/null || exit 0
nss=$home/.pki/nssdb
mkdir -p "$nss"
[ -e "$nss/cert9.db" ] || certutil -d "sql:$nss" -N --empty-password
certutil -d "sql:$nss" -L | while read -r name _; do
	case $name in limabean*) certutil -d "sql:$nss" -D -n "$name" ;; esac
done
for file; do
	certutil -d "sql:$nss" -A -t C,, -n "${file##*/}" -i "$file"
done
