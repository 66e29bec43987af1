# Attaches to the tmux session $1, or starts it with the other arguments as its command.
session=$1
shift
# tmux refuses a terminal that the guest has no description of.
infocmp >/dev/null 2>&1 || export TERM=xterm-256color
# The command is one word, because tmux reads an argument that ends in ";" as its
# own. The screen goes with the session, so a failure waits to be read.
command="$(printf '%q ' "$@") || read -rp \"$session ended with code \$?. Press Enter. \""
exec tmux -u -L limabean start-server \; set -g history-limit 50000 \; set -g mouse on \; set -s escape-time 10 \; \
	set -g status-right 'Ctrl-B then D leaves it running' \; \
	new-session -A -s "$session" -n "$session" bash -lc "$command"
