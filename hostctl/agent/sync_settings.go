package agent

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/hostpath"
	"github.com/limabean/limabean/hostctl/lima"
	"github.com/limabean/limabean/hostctl/project"
	"github.com/limabean/limabean/hostctl/spec"
)

// settings is the fixed list of what goes to a VM from the agents' folders. Those also
// hold logins, histories, hooks, variables and MCP entries, so nothing else does.
var settings = []struct {
	// dir is the folder's name in a home, and variable may name another place for it.
	dir, variable string
	entries       []string
}{
	{".claude", "CLAUDE_CONFIG_DIR", []string{"CLAUDE.md", "rules", "skills", "agents", "commands"}},
	{".codex", "CODEX_HOME", []string{"AGENTS.md", "AGENTS.override.md", "skills", "agents", "prompts"}},
	{".gemini", "", []string{"GEMINI.md", "skills", "agents", "commands"}},
	{".agents", "", []string{"skills"}},
}

// besideNote lists the files in which an agent also finds the note on its sandbox. The
// guest makes those that are true by itself. Claude Code has the note in a file apart.
var besideNote = map[string]bool{".codex/AGENTS.md": true, ".codex/AGENTS.override.md": false, ".gemini/GEMINI.md": true}

func settingsList() (lines []string) {
	for _, s := range settings {
		lines = append(lines, "~/"+s.dir+": "+strings.Join(s.entries, ", "))
	}
	return lines
}

// offerSettings adds the list of agent settings to an edit's question, until the person has said yes to it.
// A VM that exists isn't asked about while there is nothing to send.
func offerSettings(e *project.Edit) {
	if e.Approval.AgentSettings {
		return
	}
	if e.VM != nil {
		var found parcel
		if found.addSettings(); len(found.files) == 0 {
			return
		}
	}
	e.Approval.AgentSettings = true
	e.Remark(spec.Change{Key: "agent settings", Value: "the VM can read these, but no login, history, hook or MCP entry"}, settingsList()...)
}

// addSettings adds the person's agent settings.
func (p *parcel) addSettings() {
	home, err := os.UserHomeDir()
	if err != nil {
		return
	}
	for _, s := range settings {
		dir := cmp.Or(os.Getenv(s.variable), filepath.Join(home, s.dir))
		for _, entry := range s.entries {
			p.addSetting(setting{dir: dir, home: s.dir, name: entry})
		}
	}
}

// A setting is a file or folder at or below an entry of the list.
type setting struct {
	// dir is the agent's folder here, home is its name in a home, and name leads on from it.
	dir, home, name string
	// skill is the real folder of the skill that this is part of, if any.
	skill string
	// above has the real folders on the way here.
	above []string
}

func (p *parcel) addSetting(s setting) {
	name := path.Join(s.home, s.name)
	real, _ := hostpath.Resolve(filepath.Join(s.dir, s.name))
	info, err := os.Stat(real)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return
	case err != nil:
	case s.leavesMount(real):
		err = errors.New("a VM can change the link that leads to it")
	case s.skill != "" && info.IsDir() && !hostpath.Within(real, s.skill):
		err = errLink
	case info.IsDir():
		err = p.addSettingsFolder(s, real)
	case !s.isSetting(real):
		err = errLink
	default:
		var f file
		if f, err = p.read(os.OpenFile, real); err == nil && declaresMore(name, f.data) {
			err = errors.New("it has hooks, variables, credentials or MCP entries")
		} else if err == nil {
			p.add(name, f)
		}
	}
	p.leaveOut("~/"+name, err)
}

var errLink = errors.New("a link leads from it to something that may be no agent setting")

// private matches the names that never go in: hidden files, dependencies, and the usual names of logins, hooks and MCP entries.
var private = regexp.MustCompile(`(?i)^(\..*|node_modules|__pycache__|venv|(auth|.*credentials?|.*creds|.*tokens?|.*secrets?.*|hooks|mcp)\.(json|ya?ml|toml|txt)|.*\.(env|pem|key|p12)|id_(rsa|ecdsa|ed25519))$`)

func (p *parcel) addSettingsFolder(s setting, real string) error {
	if slices.Contains(s.above, real) {
		return errors.New("its links lead in a circle")
	}
	s.above = append(slices.Clone(s.above), real)
	if _, err := os.Stat(filepath.Join(real, "SKILL.md")); err == nil && s.skill == "" && strings.HasPrefix(s.name, "skills/") {
		s.skill = real
	}
	entries, err := os.ReadDir(real)
	for _, entry := range entries {
		if p.seen++; p.seen > maxFiles {
			return errFull
		}
		if inner := s; !private.MatchString(entry.Name()) {
			inner.name = path.Join(s.name, entry.Name())
			p.addSetting(inner)
		}
	}
	return err
}

// leavesMount reports whether the way to real goes through a folder that a guest can
// write, and out again. The guest would then choose what is sent.
func (s setting) leavesMount(real string) bool {
	given := filepath.Join(s.dir, s.name)
	// The folders above have been judged already, so only a link can add anything.
	if _, err := os.Readlink(given); err != nil && len(s.above) > 0 {
		return false
	}
	return lima.GuestsCanWrite(given) && !lima.GuestsCanWrite(real)
}

// isSetting judges a file by its real path. People link their settings to a repository
// of dotfiles, but a link in a stranger's skill could as well lead to a login.
func (s setting) isSetting(real string) bool {
	mirrored := strings.HasSuffix(real, "/"+s.name)
	if s.skill != "" {
		inner, _ := filepath.Rel(s.skill, real)
		return mirrored || filepath.IsLocal(inner) && !slices.ContainsFunc(strings.Split(inner, "/"), private.MatchString) ||
			path.Base(s.name) == "SKILL.md" && strings.HasSuffix(real, "SKILL.md")
	}
	return mirrored || path.Ext(s.name) == ".md" && path.Ext(real) == ".md" && !strings.HasPrefix(s.name, "skills/")
}

var (
	frontMatter = regexp.MustCompile(`(?s)\A\x{FEFF}?\s*---.*?\n---`)
	// moreKey matches a key in YAML, and a key or a table in TOML.
	moreKey = regexp.MustCompile(`(?mi)(^|[{,])[\s\[-]*["']?(hooks|mcp[_-]?servers|env|auth|shell_environment_policy|model_providers)["']?\s*[:=.\]]`)
)

// declaresMore reports whether a skill, agent or command brings more than instructions.
func declaresMore(name string, data []byte) bool {
	if strings.HasPrefix(name, ".codex/agents/") {
		return moreKey.Match(data)
	}
	return path.Ext(name) == ".md" && moreKey.Match(frontMatter.Find(data))
}
