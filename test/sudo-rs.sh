#!/bin/sh
# Unpacks Debian 13's sudo-rs in bin/sudo-rs, with the libraries that it needs on
# an older system, and writes bin/sudo-rs/sudo to run it. It installs nothing.
set -eu
out=$(cd "$(dirname "$0")/.." && pwd)/bin/sudo-rs
[ ! -x "$out/sudo" ] || exit 0
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
if [ ! -e $keyring ]; then
	echo "Skipping the test against sudo-rs: it needs apt and the package debian-archive-keyring." >&2
	exit 0
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial parts "$out"
touch status
echo "deb [signed-by=$keyring] ${DEBIAN_MIRROR:-http://deb.debian.org/debian} trixie main" >sources.list
trixie() {
	apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts="$work/parts" \
		-o Dir::State::Lists="$work/lists" -o Dir::State::Status="$work/status" -o Dir::Cache="$work" \
		-o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)" "$@"
}
trixie update
trixie download sudo-rs libc6
for package in ./*.deb; do dpkg-deb -x "$package" "$out"; done

cat >"$out/sudo" <<'SCRIPT'
#!/bin/sh
root=$(dirname "$0")
for loader in "$root"/usr/lib/*-linux-gnu/ld-linux*; do
	exec "$loader" --library-path "$(dirname "$loader")" "$root/usr/lib/cargo/bin/sudo" "$@"
done
SCRIPT
chmod +x "$out/sudo"
