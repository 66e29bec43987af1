# Keeps tasks: agents in tmux sessions of the tasks' names. $1 is one of the
# functions below, and the rest are its arguments. A task's record is a folder:
#
#	agent, args  what was started
#	command      the script that runs it
#	log, earlier the output of its last run, and of those before
#	exit         its exit code or "stopped", and the time; missing while it runs, and if a restart ended it
#	group        its process group, if it runs outside the session's pane

records=~/.local/state/limabean/tasks

tm() { tmux -u -L limabean "$@"; }
running() { tm has-session -t "=$1" 2>/dev/null; }

# screen TASK prints a running task's output as tmux has drawn it, which is plain text.
screen() {
	local text
	text=$(tm capture-pane -pJ -S -10000 -t "=$1:^" 2>/dev/null) && printf '%s\n' "$text" | sed 's/ *$//' | tail -c 2000000
}

save() { screen "$1" >"$records/$1/log.$2" && mv "$records/$1/log.$2" "$records/$1/log"; }

# keep_saving TASK PID saves new output while PID lives, so that a restart loses little.
keep_saving() {
	local saved=0 now
	while sleep 5 && kill -0 "$2" 2>/dev/null; do
		printf -v now '%(%s)T' -1
		if [ "$(tm display -pt "=$1:^" '#{window_activity}')" -ge "$saved" ]; then save "$1" periodic && saved=$now; fi
	done 2>/dev/null
}

finish() {
	save "$1" last
	[ -e "$records/$1/exit" ] || echo "$2 $(date +%s)" >"$records/$1/exit"
}

# supervise TASK is the program of a task's pane.
supervise() {
	local code
	trap : INT
	keep_saving "$1" $$ &
	(run_agent)
	code=$?
	kill $!
	# tmux answers this question only when it has drawn all that came before.
	read -rs -t 5 -d n -p $'\e[5n'
	finish "$1" "$code"
}

# session TASK ARG... runs tmux's new-session. Without these options, tmux drops
# Shift-Enter, focus events and notifications.
session() {
	local task=$1
	shift
	tm start-server \; set -g history-limit 50000 \; set -g mouse on \; set -s escape-time 10 \; \
		set -sq extended-keys on \; set -sq 'terminal-features[50]' 'xterm*:extkeys:focus:hyperlinks' \; \
		set -s focus-events on \; set -gq allow-passthrough on \; \
		set -g status-left-length 36 \; set -g status-right 'Ctrl-B then D leaves it running' \; \
		new-session -s "$task" -n "$(<"$records/$task/agent")" "$@"
}

# submodules FROM TO gives the worktree TO the submodules that FROM has.
submodules() {
	local mode commit path
	[ ! -e "$2/.gitmodules" ] || git -C "$2" ls-tree -r -d -z HEAD | while IFS=$' \t' read -r -d '' mode _ commit path; do
		if [ "$mode" = 160000 ] && [ -e "$1/$path/.git" ]; then
			git -C "$1/$path" worktree add -qf --detach "$2/$path" "$commit" && submodules "$1/$path" "$2/$path"
		fi
	done
}

# worktree TASK CLONE COMMIT makes the task's folder. A branch that is there keeps its commits.
worktree() {
	local dir=$2.tasks/$1
	git -C "$2" branch "agent/$1" "$3" || git -C "$2" show-ref -q --verify "refs/heads/agent/$1" || return
	git -C "$2" worktree add -qf "$dir" "agent/$1" || return
	submodules "$2" "$dir"
	[ ! -d ~/.local/state/limabean/copy ] || cp -R ~/.local/state/limabean/copy/. "$dir"
}

# prepare TASK AGENT DIR COMMIT DETACH SCRIPT ARG... readies a run of SCRIPT in DIR, or
# in a worktree of it if there is a COMMIT. It starts the run if DETACH is true. Its
# last line says what it found.
prepare() {
	local task=$1 agent=$2 dir=$3 commit=$4 detach=$5 script=$6 record=$records/$1 args='' same='' resume='' ended=''
	shift 6
	command -v tmux >/dev/null || { echo no-tmux; return; }
	[ $# = 0 ] || printf -v args '%q ' "$@"
	[ -e "$record/agent" ] && [ "$(<"$record/agent")" = "$agent" ] && { [ $# = 0 ] || [ "$(<"$record/args")" = "$args" ]; } && same=yes
	if running "$task"; then
		if [ "$same" ] || [ "$task $#" = "$agent 0" ]; then echo running; else echo busy; fi
		return
	fi
	command -v "$agent" >/dev/null || { echo no-agent; return; }
	case $dir in
	/*) [ -d "$dir" ] || dir=~ ;;
	*) dir=~/$dir && [ -d "$dir" ] || { echo no-clone; return; } ;;
	esac
	if [ "$commit" ]; then
		[ -e "$dir.tasks/$task/.git" ] || worktree "$task" "$dir" "$commit" || return
		dir=$dir.tasks/$task
	fi
	# A conversation goes on if it was cut off, and a task's also if it is given nothing new.
	[ ! -e "$record/exit" ] || read -r ended <"$record/exit"
	case $same:$ended in
	yes: | 'yes:129 '* | 'yes:143 '*) resume=yes ;;
	yes:*) [ $# = 0 ] && [ "$commit" ] && resume=yes ;;
	esac
	[ -d "$record" ] || mkdir -p "$record" || return
	cd "$record" || return
	if [ -e log ]; then cat earlier log 2>/dev/null | tail -c 2000000 >kept && mv kept earlier; fi
	[[ ! -e log && ! -e exit && ! -e group ]] || rm -f log exit group
	echo "$agent" >agent
	printf %s "$args" >args
	{
		declare -p records
		declare -f tm screen save keep_saving finish supervise
		printf 'run_agent() { cd %q && exec bash -c %q limabean %q %q %s; }\n"$@"\n' "$dir" "$script" "$agent" "$resume" "$args"
	} >command
	[ "$detach" = false ] || session "$task" -d -x 120 -y 40 bash -l "$record/command" supervise "$task" </dev/null || return
	if [ "$resume" ]; then echo resumed; else echo new; fi
}

# attach TASK STATE shows a task on the terminal, and starts it unless STATE is
# "running". The screen goes with the session, so an ended task's output is printed.
attach() {
	local record=$records/$1 code
	# tmux refuses a terminal that the guest has no description of.
	infocmp >/dev/null 2>&1 || export TERM=xterm-256color
	if [ "$2" = running ]; then tm attach-session -t "=$1"; else session "$1" -A bash -l "$record/command" supervise "$1"; fi >/dev/null
	code=$?
	if [ ! -e "$record/exit" ]; then running "$1" && return 0 || return "$code"; fi
	cat "$record/log"
	read -r code _ <"$record/exit"
	return "${code/stopped/143}"
}

# foreground TASK runs a task on this script's own streams. Its session only shows
# a copy of the output, so that the task is listed, logged and stopped as any other.
foreground() {
	local record=$records/$1 pane code
	pane=$(session "$1" -dPF '#{pane_tty}' -x 120 -y 40 bash "$record/command" keep_saving "$1" $$ </dev/null) || return
	set -m -o pipefail
	{ bash "$record/command" run_agent 2>&1 >&3 3>&- | tee "$pane" >&2; } 3>&1 | tee "$pane" &
	set +m
	jobs -p >"$record/group"
	wait $! 2>/dev/null
	code=$?
	finish "$1" "$code" 2>/dev/null
	tm kill-session -t "=$1" 2>/dev/null
	# A run that has no name is gone with its caller, who has the output.
	[[ $1 != *+* ]] || rm -rf "$record"
	return "$code"
}

# list prints each task's name, agent, state, and the seconds since its last output or its end.
list() {
	local now sessions task record agent state since
	printf -v now '%(%s)T' -1
	sessions=$'\n'$(tm list-sessions -F '#S #{window_activity}' 2>/dev/null)
	while read -r task since; do
		[ -z "$task" ] || [ -d "$records/$task" ] || echo "task $task $task running $((now - since))"
	done <<<"$sessions"
	for record in "$records"/*; do
		task=${record##*/} state=interrupted since=$now
		[ -e "$record/agent" ] || continue
		if [ -e "$record/exit" ]; then
			read -r state since <"$record/exit"
		elif [[ $sessions = *$'\n'"$task "* ]]; then
			state=running since=${sessions#*$'\n'"$task "} since=${since%%$'\n'*}
		elif [[ $task = *+* ]]; then
			continue
		fi
		read -r agent <"$record/agent"
		echo "task $task $agent $state $((now - since))"
	done
}

log() {
	[ -d "$records/$1" ] || running "$1" || return 4
	cat "$records/$1/earlier" 2>/dev/null
	screen "$1" || cat "$records/$1/log" 2>/dev/null || true
}

# stop TASK ends a task's processes: by asking, and after five seconds by force.
stop() {
	local groups
	running "$1" || { [ -d "$records/$1" ] && echo idle || echo unknown; return; }
	groups=$(tm display -pt "=$1:^" -- '-#{pane_pid}'; sed 's/^/-/' "$records/$1/group" 2>/dev/null)
	[ ! -d "$records/$1" ] || finish "$1" stopped
	kill -TERM -- $groups 2>/dev/null
	for _ in {1..50}; do kill -0 -- $groups 2>/dev/null && sleep 0.1 || break; done
	kill -KILL -- $groups 2>/dev/null
	tm kill-session -t "=$1" 2>/dev/null
	echo stopped
}

# remove TASK CLONE BRANCH stops a task, and deletes its record. With a CLONE, its
# worktree goes too, and BRANCH if that is the task's own.
remove() {
	stop "$1" >/dev/null
	if [ "$2" ]; then
		# Some tools make folders that even their owner can't write.
		rm -rf ~/"$2.tasks/$1" 2>/dev/null || { chmod -R u+w ~/"$2.tasks/$1" && rm -rf ~/"$2.tasks/$1"; } || return
		git -C ~/"$2" worktree prune
		[ "$3" != "agent/$1" ] || git -C ~/"$2" branch -qD "agent/$1" || return
	fi
	rm -rf "${records:?}/$1"
}

"$@"
