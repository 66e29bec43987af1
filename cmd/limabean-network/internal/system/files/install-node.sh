# Installs Node's newest LTS release in the prefix $3. $1 is the address of its
# releases, and $2 that of the keyring of those who sign them.
set -eu
releases=$1 keyring=$2 prefix=$3
work=$(mktemp -d -p /var/tmp)
trap 'rm -rf "$work"' EXIT
cd "$work"
fetch() { curl -fsSL --proto-redir =https --connect-timeout 20 --speed-time 60 -o "$2" "$1"; }

fetch "$releases/index.json" index.json
version=$(python3 -c 'import json; print(next(r["version"] for r in json.load(open("index.json")) if r["lts"]))')
name=node-$version-linux-$(uname -m | sed 's/x86_64/x64/; s/aarch64/arm64/')
fetch "$keyring" keys.kbx
fetch "$releases/$version/SHASUMS256.txt.asc" sums.asc
gpgv --homedir . --keyring ./keys.kbx --output sums sums.asc
fetch "$releases/$version/$name.tar.gz" "$name.tar.gz"
awk -v file="$name.tar.gz" '$2 == file' sums | sha256sum --check

# The program comes last, so that an interrupted installation doesn't pass for a whole one.
tar -xzf "$name.tar.gz" --no-same-owner -C "$prefix" --strip-components=1 "$name/include" "$name/lib" "$name/share"
tar -xzf "$name.tar.gz" --no-same-owner -C "$prefix" --strip-components=1 "$name/bin"
