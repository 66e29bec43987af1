package agent

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/limabean/limabean/hostctl/internal/workspace"
	"github.com/limabean/limabean/hostctl/ui"
)

// A delivery is a parcel on its way into one guest. All that the guest says only
// decides what happens to the guest's own files.
type delivery struct {
	files map[string]file
	// last has the hashes of the last sync, by name.
	last      map[string]string
	note      file
	mounts    []string
	worktrees []string
}

// places returns the paths in the guest at which a file belongs.
func (d delivery) places(name string) []string {
	if top, _, _ := strings.Cut(name, "/"); slices.Contains(d.mounts, top) {
		return nil // These are the person's own files.
	}
	places := []string{"./" + name}
	if name, ok := strings.CutPrefix(name, copyDir); ok {
		for _, dir := range d.worktrees {
			places = append(places, path.Join(dir, name))
		}
	}
	return places
}

// maxPlaces bounds the work that a guest can cause by what it says of its worktrees and of the last sync.
const maxPlaces = 100000

// begin asks the guest what it was sent last.
func (p *parcel) begin(s *workspace.Session, clone string) (d delivery, err error) {
	wanted := ""
	if len(p.files) > 0 {
		wanted = "wanted"
	}
	said, err := s.Call("", "placed", sentRecord, wanted)
	sections := strings.Split(said, "\x00")
	if err != nil || len(sections) < 3 {
		return d, cmp.Or(err, errors.New("the guest's answer makes no sense"))
	}
	d = delivery{files: map[string]file{}, last: parseSums(sections[2:]), note: file{[]byte(sections[0]), 0o644}, mounts: strings.Fields(sections[1])}
	maps.Copy(d.files, p.files)
	for name, always := range besideNote {
		if f, ok := d.files[name]; ok {
			d.files[name] = file{slices.Concat(f.data, []byte("\n\n"), d.note.data), f.mode}
		} else if always && d.last[name] != "" {
			d.files[name] = d.note
		}
	}
	names := d.names()
	if clone != "" && slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, copyDir) }) {
		if said, err = s.Call("", "worktrees", clone); err != nil {
			return d, err
		}
		d.worktrees = strings.FieldsFunc(said, func(r rune) bool { return r == '\n' })
	}
	places := 0
	for _, name := range names {
		if places += len(d.places(name)); places > maxPlaces {
			return d, fmt.Errorf("the VM's worktrees would take over %d files", maxPlaces)
		}
	}
	return d, nil
}

// names returns those of this sync and the last, in order.
func (d delivery) names() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(d.files)), maps.Keys(d.last)))))
}

// parseSums reads records as sha256sum -z writes them.
func parseSums(records []string) map[string]string {
	sums := map[string]string{}
	for _, record := range records {
		if sum, name, ok := strings.Cut(record, "  "); ok {
			sums[name] = sum
		}
	}
	return sums
}

// deliver makes the guest's files follow the parcel. A file that is neither as it
// was last sent nor missing is the agent's work, and stays.
func (p *parcel) deliver(s *workspace.Session, r ui.Reporter, vm, clone string, sent *synced) error {
	d, err := p.begin(s, clone)
	if err != nil {
		return err
	}
	names := d.names()
	var places []string
	for _, name := range names {
		places = append(places, d.places(name)...)
	}
	if len(places) == 0 {
		return nil
	}
	there, writes := map[string]string{}, map[string]file{}
	for some := range slices.Chunk(places, workspace.MaxPaths) {
		said, err := s.Call("", "sums", some...)
		if err != nil {
			return err
		}
		maps.Copy(there, parseSums(strings.Split(said, "\x00")))
	}
	var record bytes.Buffer
	var removals, patterns []string
	for _, name := range names {
		f, wanted := d.files[name]
		sum, verb, shown := "", "removed", "~/"+name
		if wanted {
			sum, verb = f.sum(), "sent"
			fmt.Fprintf(&record, "%s  %s\x00", sum, name)
		}
		if inProject, ok := strings.CutPrefix(name, copyDir); ok {
			shown, patterns = inProject, append(patterns, "/"+globCharacter.ReplaceAllString(inProject, `\$0`))
		}
		news, changed := sum != d.last[name], false
		for _, place := range d.places(name) {
			has := there[place]
			switch ours := has == "" || has == d.last[name] || besideNote[name] && has == d.note.sum(); {
			case has == sum:
			case !ours:
				if news && wanted {
					r.Note("%s has its own %s, which stays; to replace it with yours, delete it there and sync again", vm, ui.OneLine(strings.TrimPrefix(place, "./")))
				}
			case wanted:
				writes[place], changed = f, true
			default:
				removals, changed = append(removals, place), true
			}
		}
		if sent.news = sent.news || news; changed {
			sent.files = append(sent.files, verb+" "+shown)
		}
	}
	if !sent.news && len(sent.files) == 0 {
		return nil
	}
	// Git would otherwise offer a file for committing that only the person's own settings ignore.
	if len(patterns) > 0 && len(d.worktrees) > 0 {
		_, err = s.Call("", "exclude", append([]string{clone}, patterns...)...)
	}
	if err == nil && len(removals) > 0 {
		_, err = s.Call(strings.Join(removals, "\x00"), "unplace")
	}
	if err == nil {
		err = place(s, writes)
	}
	if err == nil {
		err = place(s, map[string]file{sentRecord: {record.Bytes(), 0o600}})
	}
	if err != nil {
		sent.files = nil
	}
	return err
}

var globCharacter = regexp.MustCompile(`[*?\[\\ ]`)

// place writes files in the guest. A file can go to many worktrees, so they are sent in batches.
func place(s *workspace.Session, files map[string]file) error {
	for names := slices.Sorted(maps.Keys(files)); len(names) > 0; {
		var archive strings.Builder
		w := tar.NewWriter(&archive)
		for ; len(names) > 0 && archive.Len() < maxBytes/8; names = names[1:] {
			f := files[names[0]]
			if err := w.WriteHeader(&tar.Header{Name: names[0], Size: int64(len(f.data)), Mode: int64(f.mode)}); err != nil {
				return err
			}
			if _, err := w.Write(f.data); err != nil {
				return err
			}
		}
		if err := w.Close(); err != nil {
			return err
		}
		if _, err := s.Call(archive.String(), "place"); err != nil {
			return err
		}
	}
	return nil
}
