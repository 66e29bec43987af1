# The functions that the host calls in a guest. The first argument of each is a
# repository's folder. They start few processes, since that is most of the time that
# they take in an emulated VM. Each call has a subshell, which exec hands to its last program.

# strictly begins each call, which then ends at its first failure. The agent may be
# running git at the same time, so a call takes no lock that it can do without.
strictly() {
	set -eo pipefail
	export LC_ALL=C GIT_OPTIONAL_LOCKS=0 GIT_TERMINAL_PROMPT=0
	export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=core.hooksPath GIT_CONFIG_VALUE_0=/dev/null
	unset CDPATH
}

# enter also takes the git folder of a submodule that is no longer checked out.
enter() {
	if [ -e "$1/.git" ]; then
		cd -P -- "$1"
	elif [[ $1 = /*/modules/* && -d $1/objects ]]; then
		cd "$1"
		export GIT_DIR=. GIT_WORK_TREE=.
	else
		echo "there is no repository at $1" >&2
		return 1
	fi
}

# find_common sets common to the git folder that the current worktree shares with others.
find_common() {
	common=$PWD/.git
	[ -d .git ] || common=$(git rev-parse --path-format=absolute --git-common-dir)
}

# find_own sets own to the current worktree's own git folder.
find_own() {
	own=.git
	[ -d .git ] || IFS=$' \r' read -r _ own <.git || true
	[[ $own = /* ]] || own=$PWD/$own
	[ -e "$own/HEAD" ] || own=$(git rev-parse --absolute-git-dir)
}

# begin_clone says "cloned" if $1 is a clone of ours, which it knows by a setting
# of create's. Otherwise it clears the folder $2 for one.
begin_clone() {
	if git config --file "$1/.git/config" receive.shallowUpdate >/dev/null; then
		echo cloned
	elif [ -e "$1" ]; then
		echo "it has a ~/$1 already" >&2
		return 1
	else
		rm -rf "$2"
	fi
}

# create makes a repository with the branch $2, the object format $3 and the
# origin $4. It is a partial clone if it has a filter, $5.
create() {
	git init -q --initial-branch="$2" --object-format="$3" "$1"
	cd "$1"
	git config receive.shallowUpdate true
	[ -z "$4" ] || git remote add origin "$4"
	[ -z "$5" ] || { git config remote.origin.promisor true && git config remote.origin.partialCloneFilter "$5"; }
}

# check_out makes the branch $2. The origin's default branch is $3, and the input may be
# the patterns of a sparse checkout. LFS files stay pointers: their content isn't among the commits.
check_out() {
	enter "$1"
	patterns=$(cat)
	if [ -n "$patterns" ]; then
		mkdir -p .git/info
		printf '%s\n' "$patterns" >.git/info/sparse-checkout
		git config core.sparseCheckout true
	fi
	[ -z "$3" ] || git symbolic-ref refs/remotes/origin/HEAD "$3"
	GIT_LFS_SKIP_SMUDGE=1 git checkout -q --no-track -B "$2" refs/remotes/host/HEAD
	git branch -q --set-upstream-to="origin/$2" 2>/dev/null || true
	git submodule -q init 2>/dev/null || true
}

# tips prints the branches, and then a NUL and the commits at which the history is cut.
tips() {
	enter "$1"
	git for-each-ref --format='%(objectname) %(refname)' refs/heads refs/remotes
	printf '\0'
	find_common
	[ ! -e "$common/shallow" ] || cat "$common/shallow"
}

# receive stores the pack on its input. It may leave objects out if $2 is not
# empty. The other arguments are the commits at which its history is cut.
receive() {
	enter "$1"
	git index-pack --stdin ${2:+--promisor} >/dev/null
	shift 2
	find_common
	[ $# = 0 ] || printf '%s\n' "$@" >>"$common/shallow"
}

update_refs() {
	enter "$1"
	exec git update-ref --no-deref --stdin >/dev/null
}

# count_missing prints how many files and folders of the commit $2 a partial clone lacks.
count_missing() {
	enter "$1"
	git rev-list --objects --no-walk --missing=print "$2" | { grep -c '^?' || true; }
}

# describe prints sections that end in NUL: the repository's folders, its worktrees, its
# refs, its stashes, and its submodules' git folders.
# It prints nothing for a submodule that isn't checked out, if $2 is not empty.
describe() {
	[[ -z $2 || -e $1/.git || -d $1/objects && -e $1/HEAD ]] || return 0
	enter "$1"
	find_common
	printf '%s\n' "$PWD" "$common"
	[ ! -e "$common/shallow" ] || echo shallow
	printf '\0'
	git worktree list --porcelain
	printf '\0'
	git for-each-ref --format='%(if)%(*objectname)%(then)%(*objecttype) %(*objectname)%(else)%(objecttype) %(objectname)%(end) %(refname)'
	printf '\0'
	[[ ! -e $common/logs/refs/stash && ! -e $common/reftable ]] || git rev-list --walk-reflogs --ignore-missing refs/stash --
	shopt -s nullglob
	for file in "$common"/rebase-*/autostash "$common"/worktrees/*/rebase-*/autostash; do printf '%s\n' "$(<"$file")"; done
	printf '\0'
	for dir in "$common"/modules "$common"/worktrees/*/modules; do
		[ ! -d "$dir" ] || find "$dir" -type d -name objects -prune -exec test -f {}/../HEAD \; -printf '%h\n'
	done
}

# unpushed prints, with their parents, the commits that the input's lead to and
# that came neither from the host nor from the origin, and weren't pushed there.
unpushed() {
	enter "$1"
	exec git rev-list --parents --stdin --not --remotes=host --remotes=origin
}

# changes prints the commits at which a worktree's HEAD was detached when a checkout left
# them, and then its uncommitted files. $2 is git's choice of ignored files to print too.
changes() {
	enter "$1"
	find_own
	moves= hex='[0-9a-f]'
	[ ! -r "$own/logs/HEAD" ] || IFS= read -rd '' moves <"$own/logs/HEAD" || true
	if [[ -d $own/reftable || $moves = *'moving from '$hex$hex$hex$hex$hex$hex$hex$hex* ]]; then
		{ git log --walk-reflogs --format=%gs HEAD -- 2>/dev/null || true; } |
			sed -nE "s/^checkout: moving from ($hex{40}|$hex{64}) to .*/\1/p" | git rev-list --no-walk --ignore-missing --stdin
	fi
	printf '\0'
	exec git -c status.showStash=false status --porcelain=v2 -z --no-renames --untracked-files=all --ignore-submodules=dirty --ignored="$2"
}

# edited prints those of a worktree's copy: files, and of the ignored files that the other
# arguments name, that git ignores and that are neither as sync sent them nor as their example is.
edited() {
	enter "$1"
	copies=~/.local/state/limabean/copy
	{
		printf '%s\0' "${@:2}"
		[ ! -d "$copies" ] || find "$copies" -type f -printf '%P\0'
	} | while IFS= read -rd '' name; do
		[[ -f $name && -s $name && ! -L $name ]] || continue
		if cmp -s "./$name" "$copies/$name" || cmp -s "./$name" "./$name.example"; then continue; fi
		# Git exits with 1 for a file that it doesn't ignore, and with 128 for one in a submodule.
		git check-ignore -q "./$name" 2>/dev/null || [ $? != 1 ] || continue
		printf '%s\0' "$name"
	done
}

# submodule_paths prints a line for each submodule of the commits that the other arguments name. Its path follows a tab.
# Each commit is compared with the one before it, so what many worktrees have gained since the first is read once.
submodule_paths() {
	enter "$1"
	pairs=
	for ((i = 2; i < $#; i++)); do pairs+="${*:i+1:1} ${*:i:1}"$'\n'; done
	{
		git -c core.quotePath=true ls-tree -r -d "$2"
		[ -z "$pairs" ] || git -c core.quotePath=true diff-tree -r --stdin --no-renames --ignore-submodules=none <<<"${pairs%?}"
	} | { grep -E '^(:[0-7]+ )?160000 ' || true; }
}

# file_times prints, for each of its arguments that exists, what changes whenever that file does, and its path.
file_times() { stat --printf '%s %i %z\t%n\0' -- "$@" 2>/dev/null || true; }

# snapshot prints a commit of a worktree's files, whose message is $2 and whose parent is $3,
# if that isn't empty. It changes no ref, file or index. If $4 is not empty, what is staged becomes
# a further parent. The other arguments are pathspecs, without which it takes all files.
snapshot() {
	enter "$1"
	find_own
	index=$own/index
	export GIT_INDEX_FILE=$index.limabean$BASHPID
	export GIT_{AUTHOR,COMMITTER}_NAME=limabean GIT_{AUTHOR,COMMITTER}_EMAIL=limabean@localhost
	trap 'rm -f "$GIT_INDEX_FILE"' EXIT
	[ ! -e "$index" ] || cp -p "$index" "$GIT_INDEX_FILE"
	# An index with conflicts makes no tree.
	if [ -n "$4" ] && tree=$(git write-tree 2>/dev/null); then
		staged=$(git commit-tree --no-gpg-sign -m 'Staged changes' ${3:+-p "$3"} "$tree")
	fi
	git -c core.safecrlf=false add --all --sparse -- "${@:5}"
	tree=$(git write-tree)
	git commit-tree --no-gpg-sign -m "$2" ${3:+-p "$3"} ${staged:+-p "$staged"} "$tree"
}

# pack prints a pack of the revisions on its input. The other arguments are the
# commits at which the host's history is cut.
pack() {
	enter "$1"
	shift
	if [ $# != 0 ]; then
		cut=$(mktemp)
		trap 'rm -f "$cut"' EXIT
		find_common
		{ cat "$common/shallow" 2>/dev/null || true; printf '%s\n' "$@"; } >"$cut"
		export GIT_SHALLOW_FILE=$cut
	fi
	git rev-list --objects --ignore-missing --missing=allow-any --stdin | git pack-objects -q --stdout --delta-base-offset
}

# find_store sets store to where LFS keeps the content of the repository whose git folder is $1.
find_store() {
	store=$(git config --default lfs lfs.storage)/objects
	[[ $store = /* ]] || store=$1/$store
}

# lfs_objects prints the names in the LFS store of the repository whose git folder is $2.
lfs_objects() {
	enter "$1"
	find_store "$2"
	[ ! -d "$store" ] || find "$store" -type f -printf '%f\n'
}

# lfs_pointers prints the LFS objects that the input's commits added, unless the origin has those commits.
lfs_pointers() {
	enter "$1"
	git rev-list --objects --no-object-names --filter=blob:limit=1024 --filter=object:type=blob --ignore-missing --missing=allow-any \
		--stdin --not --remotes=origin | git cat-file --batch | { grep -aoP '^oid sha256:\K[0-9a-f]{64}$' || true; }
}

# lfs_content prints the LFS object $3 of the repository whose git folder is $2.
lfs_content() {
	enter "$1"
	find_store "$2"
	cat "$store/${3:0:2}/${3:2:2}/$3"
}
