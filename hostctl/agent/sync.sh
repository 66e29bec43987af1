
# The functions with which sync places files in a guest. See workspace's guest.sh.

# placed prints sections that end in NUL: the note on the sandbox, the folders of agent settings
# that are mounts, and the worktrees of the clone $1, if that isn't empty. The record $2 follows.
placed() {
	IFS=: read -ra dirs <<<"${XDG_DATA_DIRS:+$XDG_DATA_DIRS:}/usr/local/share"
	for dir in "${dirs[@]}"; do
		! cat "$dir/limabean/sandbox.md" 2>/dev/null || break
	done
	printf '\0'
	stat -Lc '%d %n' . .agents .claude .codex .gemini 2>/dev/null | {
		read -r home _
		while read -r device dir; do [ "$device" = "$home" ] || echo "$dir"; done
	} || true
	printf '\0'
	[ ! -e "./$1/.git" ] || [ -z "$1" ] || git -C "$1" worktree list --porcelain | while IFS= read -r line; do
		[[ $line != 'worktree '* || ! -e ${line#* }/.git ]] || printf '%s\n' "${line#* }"
	done
	printf '\0'
	[ ! -f "$2" ] || cat "$2"
}

# sums prints the hash of each of the input's paths that exists, or "other" if it isn't a plain file.
sums() {
	xargs -0 sh -c 'find "$@" -maxdepth 0 \( -type f -readable -exec sha256sum -z {} + -o -printf "other  %p\0" \)' sh 2>/dev/null || true
}

place() { tar -xPm --no-same-owner; }

unplace() { xargs -0 rm -f --; }

# exclude has git ignore the other arguments in the clone $1.
exclude() {
	enter "$1"
	shift
	mkdir -p .git/info
	for pattern; do
		grep -qsxF -- "$pattern" .git/info/exclude || printf '\n%s\n' "$pattern" >>.git/info/exclude
	done
}
