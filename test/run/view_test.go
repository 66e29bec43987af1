//go:build linux

package run

import (
	"fmt"
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

func TestSSHReadsRootsConfiguration(t *testing.T) {
	c := asUser(t)
	c.SetFile("/etc/passwd", fmt.Sprintf("root:x:0:0::/root:/bin/sh\nuser:x:%d:%[1]d::%s:/bin/sh\n", c.uid, c.home))
	// Root's files are included directly, through a link and by another of them, and one is the user's own configuration.
	c.MustRun("sh", "-ec", `cd "$0"; chmod 755 .; mkdir -p ssh/ssh_config.d "$1/.ssh"
		echo 'Include ssh_config.d/*.conf' >ssh/ssh_config
		printf 'Port 2222\nInclude "%s/with space"\n' "$0" >ssh/ssh_config.d/10-site.conf
		echo 'ConnectTimeout 7' >'with space'
		echo 'User git' >linked; ln -s "$0/linked" ssh/ssh_config.d/20-link.conf
		echo 'Compression yes' >managed; ln -s "$0/managed" "$1/.ssh/config"
		mount --bind ssh /etc/ssh`, lab.Dir(t), c.home)
	const show = `set -o pipefail; ssh -TG good.example.com | grep -E '^(user|port|compression|connecttimeout) ' | sort`
	want(t, c.run("--allow good.example.com", show), 0, "compression yes\nconnecttimeout 7\nport 2222\nuser git\n")

	c.MustRun("chmod", "666", "/etc/ssh/ssh_config.d/10-site.conf")
	want(t, c.sh(show), 1, "", "Bad owner or permissions")
	want(t, c.run("--allow good.example.com", show), 1, "", "Bad owner or permissions")
}

func TestProgramsAreFoundThroughRun(t *testing.T) {
	asEveryone(t, func(t *testing.T, c *computer) {
		c.MustRun("sh", "-ec", `mkdir -p "$0/node/bin" /run/user/60124/shells /run/user/60124/shims; cd /run/user/60124
			script() { printf '#!/bin/sh\necho %s\n' "$2" >"$1"; chmod 755 "$1"; }
			script "$0/node/bin/date" managed; script shims/date shim
			ln -s "$0/node" shells/1; ln -s ../shells/1/bin/date shims/uname; ln -s loop loop
			ln -s /run/user/60124/shells/1/bin "$0/current"; ln -s /run/user/60124/shims/date "$0/tool"
			echo secret >shims/token`, c.home)
		c.MustRun("python3", "-c", makeSockets, "user/60124/shims/socket")
		for script, output := range map[string]string{
			`PATH=$R/shells/1/bin:$PATH run date`:                        "managed\n",
			`PATH=$R/missing:$R/shells/1/bin:$R/loop:$PATH run env date`: "managed\n",
			`PATH=$HOME/current:$PATH run env date`:                      "managed\n",
			`PATH=$R/shims:$PATH run sh -c "date; uname; ls $R/shims"`:   "shim\nmanaged\ndate\nuname\n",
			`run $R/shims/date`:                                          "shim\n",
			`run ./tool`:                                                 "shim\n",
			`NODE_HOME=$R/shells/1 run sh -c '$NODE_HOME/bin/date'`:      "managed\n",
			`AGENT=$R/shims/socket KEY=$R/shims/token run ls $R/shims`:   "",
		} {
			want(t, c.sh(`R=/run/user/60124; run() { limabean run --offline -- "$@"; }; `+script), 0, output)
		}
	})
}
