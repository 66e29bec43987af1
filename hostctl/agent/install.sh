# Installs the command $agent from npm's $package. One that works is kept, unless $newest is true.
PATH=~/.local/bin:$PATH
if ! $newest && "$agent" --version >/dev/null 2>&1; then exit 0; fi
# Debian 12 and Ubuntu 24.04 have Node 18, which Gemini CLI refuses.
newer=
[ "$agent" != gemini ] || [ "$(node -p 'parseInt(process.versions.node)')" -ge 20 ] || newer=node@22
# npm 12 runs only the install scripts that it is told to, and without them these packages are stubs.
npm_config_allow_scripts="$package,node" npm install --global --prefix ~/.local --no-audit --no-fund --no-update-notifier --loglevel=error $newer "$package@latest"
"$agent" --version
