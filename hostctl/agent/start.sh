# Runs the agent $1 with the other arguments. The VM is its sandbox, so it gets no
# permission prompts, and the questions of its first run are answered for it.

# edit FILE STATEMENTS changes the object c, which is a JSON file's content. If
# that fails, the agent asks its questions.
edit() {
	mkdir -p "${1%/*}" && node -e "
		const [file] = process.argv.slice(1), env = process.env;
		const c = fs.existsSync(file) ? JSON.parse(fs.readFileSync(file)) : {};
		$2;
		fs.writeFileSync(file, JSON.stringify(c, null, 2), {mode: 0o600})" "$1" 2>/dev/null
}

agent=$1
shift
case $agent in
claude)
	# Without a key, the onboarding is what logs in.
	edit ~/.claude.json '
		if (env.ANTHROPIC_API_KEY || env.CLAUDE_CODE_OAUTH_TOKEN) c.hasCompletedOnboarding = true;
		if (env.ANTHROPIC_API_KEY) c.customApiKeyResponses = {approved: [env.ANTHROPIC_API_KEY.slice(-20)], rejected: []};
		((c.projects ??= {})[process.cwd()] ??= {}).hasTrustDialogAccepted = true'
	edit ~/.claude/settings.json 'c.skipDangerousModePermissionPrompt = true'
	exec claude --dangerously-skip-permissions "$@"
	;;
codex)
	[ -z "$OPENAI_API_KEY" ] || printenv OPENAI_API_KEY | codex login --with-api-key >/dev/null 2>&1
	# Its usual login needs a browser on the same machine.
	[ ! -t 0 ] || codex login status >/dev/null 2>&1 || codex login --device-auth || exit
	project=$(node -p 'JSON.stringify(process.cwd())')
	exec codex --dangerously-bypass-approvals-and-sandbox -c "projects={$project={trust_level=\"trusted\"}}" "$@"
	;;
gemini)
	edit ~/.gemini/settings.json 'if (env.GEMINI_API_KEY) ((c.security ??= {}).auth ??= {}).selectedType ??= "gemini-api-key"'
	GEMINI_CLI_TRUST_WORKSPACE=true NO_BROWSER=true exec gemini --approval-mode=yolo "$@"
	;;
esac
