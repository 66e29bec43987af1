# Gemini CLI's shell tool turns off the system's settings and every credential
# helper, and with them this VM's identity, tokens and --no-push.
if [ -n "${GEMINI_CLI-}" ]; then
	unset GIT_CONFIG_NOSYSTEM GIT_CONFIG_SYSTEM
	[ ! -e %[1]s ] || exec /usr/bin/git -c include.path=%[1]s "$@"
fi
exec /usr/bin/git "$@"
