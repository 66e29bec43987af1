# Runs the agent $1 with the arguments after $2, in its last conversation here if $2
# is set. The VM is its sandbox, so it gets no permission prompts, and the questions
# of its first run are answered for it. Update checks and telemetry are off, since
# each would be reported as a block that nobody asked for. So is the alternate screen,
# which has no history, and would leave only its last page in the task's log.

# edit FILE STATEMENTS... changes the object c, which is a JSON file's content, for
# each pair. If that fails, the agent asks its questions. Other tasks read the
# files meanwhile, so one is replaced whole, and only if it changes.
edit() {
	node -e '
		const args = process.argv.slice(1);
		while (args.length) try {
			const [file, statements] = args.splice(0, 2), draft = file + "." + process.pid;
			const c = fs.existsSync(file) ? JSON.parse(fs.readFileSync(file)) : {}, before = JSON.stringify(c);
			Function("c", "env", statements)(c, process.env);
			if (JSON.stringify(c) == before) continue;
			fs.mkdirSync(path.dirname(file), {recursive: true});
			fs.writeFileSync(draft, JSON.stringify(c, null, 2), {mode: 0o600});
			fs.renameSync(draft, fs.existsSync(file) ? fs.realpathSync(file) : file);
		} catch {}' "$@" 2>/dev/null </dev/null
}

agent=$1 resume=$2
shift 2
# A task's worktree is trusted as its clone is.
project=$(pwd -P) project=${project%.tasks/*}
export GH_TELEMETRY=0 GH_NO_UPDATE_NOTIFIER=1 DO_NOT_TRACK=1 npm_config_update_notifier=false
case $agent in
claude)
	export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1
	export CLAUDE_CODE_DISABLE_ALTERNATE_SCREEN=1
	# Without a key, the onboarding is what logs in.
	project=$project edit ~/.claude.json '
		if (env.ANTHROPIC_API_KEY || env.CLAUDE_CODE_OAUTH_TOKEN) c.hasCompletedOnboarding = true;
		if (env.ANTHROPIC_API_KEY) c.customApiKeyResponses = {approved: [env.ANTHROPIC_API_KEY.slice(-20)], rejected: []};
		((c.projects ??= {})[env.project] ??= {}).hasTrustDialogAccepted = true' \
		~/.claude/settings.json 'c.skipDangerousModePermissionPrompt = true'
	# --continue fails where there is no conversation.
	if [ "$resume" ] && compgen -G ~/.claude/projects/"${PWD//[^A-Za-z0-9]/-}/*.jsonl" >/dev/null; then set -- --continue "$@"; fi
	exec claude --dangerously-skip-permissions "$@"
	;;
codex)
	[ -z "$OPENAI_API_KEY" ] || printenv OPENAI_API_KEY | codex login --with-api-key >/dev/null 2>&1
	# Its usual login needs a browser on the same machine.
	[ ! -t 0 ] || codex login status >/dev/null 2>&1 || codex login --device-auth || exit
	[ -z "$resume" ] || [ $# != 0 ] || set -- resume --last
	# A shared server would outlive the task, and can't take these settings.
	! codex --help 2>/dev/null </dev/null | grep -q -e --no-daemon || set -- --no-daemon "$@"
	trusted=$(node -p '[...new Set([process.cwd(), process.argv[1]])].map(d => JSON.stringify(d) + "={trust_level=\"trusted\"}").join()' "$project" </dev/null)
	# The provider's search opens pages, so the gateway refuses any request that offers it. A login isn't read.
	[ -z "$OPENAI_API_KEY" ] || set -- -c web_search=disabled "$@"
	exec codex --dangerously-bypass-approvals-and-sandbox -c "projects={$trusted}" \
		-c check_for_update_on_startup=false -c analytics.enabled=false -c features.plugins=false -c features.apps=false -c tui.alternate_screen=never "$@"
	;;
gemini)
	edit ~/.gemini/settings.json '
		if (env.GEMINI_API_KEY) ((c.security ??= {}).auth ??= {}).selectedType ??= "gemini-api-key";
		c.general = {enableAutoUpdate: false, enableAutoUpdateNotification: false, ...c.general};
		(c.privacy ??= {}).usageStatisticsEnabled ??= false'
	export GEMINI_CLI_TRUST_WORKSPACE=true NO_BROWSER=true
	# --resume fails where there is no conversation.
	if [ "$resume" ] && gemini --list-sessions 2>&1 </dev/null | grep -q '^ *1\. '; then set -- --resume latest "$@"; fi
	exec gemini --approval-mode=yolo "$@"
	;;
esac
