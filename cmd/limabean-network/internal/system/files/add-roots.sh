# Does what update-ca-certificates would for the new files $2 and on, without
# going through every other root, which takes seconds of a VM's first boot.
# $1 is the bundle.
bundle=$1
shift
cd "${bundle%/*}"
# Fedora and its relatives may have their bundle only under another name.
[ -e "$bundle" ] || cp /etc/pki/tls/certs/ca-bundle.crt "$bundle"
for file; do
	link=$(basename "$file" .crt).pem
	hash=$(openssl x509 -hash -noout -in "$file") n=0
	while [ -L "$hash.$n" ]; do n=$((n + 1)); done
	ln -sf "$file" "$link"
	ln -s "$link" "$hash.$n"
	cat "$file" >>"$bundle"
done
