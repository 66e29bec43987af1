
# The functions with which sync places files in a guest. See workspace's guest.sh.

# placed prints sections that end in NUL: the note on the sandbox, and the folders of agent settings
# that are mounts. The record $1 follows. If that is missing and $2 is empty, there is nothing to do.
placed() {
	[[ -f $1 || -n $2 ]] || { printf '\0\0'; return; }
	IFS=: read -ra dirs <<<"${XDG_DATA_DIRS:+$XDG_DATA_DIRS:}/usr/local/share"
	note=
	for dir in "${dirs[@]}"; do
		[ ! -r "$dir/limabean/sandbox.md" ] || { IFS= read -rd '' note <"$dir/limabean/sandbox.md" || break; }
	done
	printf '%s\0' "$note"
	stat -Lc '%d %n' . .agents .claude .codex .gemini 2>/dev/null | {
		read -r home _
		while read -r device dir; do [ "$device" = "$home" ] || echo "$dir"; done
	} || true
	printf '\0'
	[ ! -f "$1" ] || exec cat "$1"
}

# worktrees prints those of the clone $1.
worktrees() {
	[ ! -e "./$1/.git" ] || git -C "$1" worktree list --porcelain | while IFS= read -r line; do
		[[ $line != 'worktree '* || ! -e ${line#* }/.git ]] || printf '%s\n' "${line#* }"
	done
}

# sums prints the hash of each of its arguments that exists, or "other" if it isn't a plain file.
sums() {
	plain=()
	for name; do
		if [[ -f $name && -r $name && ! -L $name ]]; then
			plain+=("$name")
		elif [[ -e $name || -L $name ]]; then
			printf 'other  %s\0' "$name"
		fi
	done
	[ ${#plain[@]} = 0 ] || sha256sum -z -- "${plain[@]}" 2>/dev/null || true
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
