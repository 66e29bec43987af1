# Saves the newest gh package of GitHub's apt repository, $1, as the file $3. One
# of the keys whose fingerprints are in $2 must have signed it. The system's own
# sources stay as they are, so no later update needs that host to be allowed.
set -eu
repository=$1 signers=$2 package=$3
work=$(mktemp -d -p /var/tmp)
trap 'rm -rf "$work"' EXIT
cd "$work"
chmod 755 . # apt checks signatures as a user of its own.
mkdir -p lists/partial parts
touch status

curl -fsSL --proto-redir =https --connect-timeout 20 --speed-time 60 -o keys.gpg "$repository/githubcli-archive-keyring.gpg"
echo "deb [signed-by=$work/keys.gpg,$signers] $repository stable main" >sources.list
github() {
	apt-get -q -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts="$work/parts" \
		-o Dir::State::Lists="$work/lists" -o Dir::State::Status="$work/status" -o Dir::Cache="$work" "$@"
}
github update
github download gh
mv gh_*.deb "$package"
