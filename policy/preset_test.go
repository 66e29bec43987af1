package policy

import (
	"fmt"
	"testing"
)

func TestPresetsGrowOnlyOnTheCommandLine(t *testing.T) {
	for preset, hosts := range map[string][]Name{
		"docker": {"docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com"},
		"github": {"github-cloud.s3.amazonaws.com", "productionresultssa0.blob.core.windows.net", "productionresultssa19.blob.core.windows.net"},
		"go":     {"dl.google.com"},
		"rust":   {"sh.rustup.rs"},
	} {
		args, err := ParseArgs(preset)
		if err != nil {
			t.Fatal(err)
		}
		stored, typed := compile(t, "allow "+joined(args.Targets, "\nallow ")), compile(t, "allow "+preset)
		for _, host := range hosts {
			if !stored.Lookup(host).Allowed || typed.Lookup(host).Allowed {
				t.Errorf("%s: from the command line %+v, from a file %+v", host, stored.Lookup(host), typed.Lookup(host))
			}
		}
		for _, shared := range []Name{"storage.googleapis.com", "other.s3.amazonaws.com", "productionresultssax.blob.core.windows.net"} {
			if stored.Lookup(shared).Allowed {
				t.Errorf("%s allows %s", preset, shared)
			}
		}
	}
}

func TestPresetNotes(t *testing.T) {
	const gradle = "[the first ./gradlew needs the github preset as well as java]"
	const bucket = "[downloading some modules needs storage.googleapis.com, which the go preset leaves out: it also takes uploads to anyone's bucket]"
	for i, c := range []struct {
		got  []PresetNote
		want string
	}{
		{compile(t, "allow java").PresetNotes("java", "npm"), gradle},
		{compile(t, "learn\nallow go").PresetNotes("go"), bucket},
		{compile(t, "allow java\nallow github").PresetNotes("java"), "[]"},
		{[]PresetNote{compile(t, "allow java").PresetNoteFor("release-assets.githubusercontent.com")}, gradle},
		{[]PresetNote{compile(t, "allow go").PresetNoteFor("storage.googleapis.com")}, bucket},
		{[]PresetNote{compile(t, "allow npm").PresetNoteFor("github.com")}, "[]"},
	} {
		if got := fmt.Sprint(c.got); got != c.want {
			t.Errorf("case %d: got %s, want %s", i, got, c.want)
		}
	}
}

func TestOnlyKnownNotesAreRead(t *testing.T) {
	for text, want := range map[string]PresetNote{presetNotes[1].String(): presetNotes[1], "allow evil.example": {}} {
		got := presetNotes[0]
		if err := got.UnmarshalText([]byte(text)); err != nil || got != want {
			t.Errorf("%q reads as %#v, %v", text, got, err)
		}
	}
}
