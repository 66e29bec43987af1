package policy

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func manual(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("../docs/reference/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// manualTable returns the cells of the table that has that header.
func manualTable(t *testing.T, header string) (rows [][]string) {
	t.Helper()
	_, rest, _ := strings.Cut(manual(t), header+"\n")
	table, _, _ := strings.Cut(rest, "\n\n")
	for _, line := range strings.Split(table, "\n")[1:] {
		rows = append(rows, strings.Split(strings.Trim(strings.ReplaceAll(line, "`", ""), "| "), " | "))
	}
	if len(rows) == 0 {
		t.Fatalf("docs/reference/policy.md has no table %q", header)
	}
	return rows
}

func TestManualVerdicts(t *testing.T) {
	_, rest, _ := strings.Cut(manual(t), "```conf\n")
	example, _, _ := strings.Cut(rest, "```")
	p := compile(t, example)
	for _, row := range manualTable(t, "| Destination | Verdict | Reason |") {
		if v := ask(t, p, row[0]); v.Allowed != (row[1] == "allowed") || string(v.Reason) != row[2] {
			t.Errorf("%v: got %+v", row, v)
		}
	}
}

func TestManualTargets(t *testing.T) {
	for _, row := range manualTable(t, "| Target | Covers |") {
		if f := parse(t, "allow "+row[0]); len(f.Rules()) == 0 || len(f.Warnings()) != 0 {
			t.Errorf("%s: rules %v, warnings %v", row[0], f.Rules(), f.Warnings())
		}
	}
	for _, row := range manualTable(t, "| Written | Read as |") {
		if got := joined(parse(t, "allow "+row[0]).Rules(), ""); got != "allow "+row[1] {
			t.Errorf("%v: got %q", row, got)
		}
	}
	for _, row := range manualTable(t, "| Argument | Rules for |") {
		if args, err := ParseArgs(row[0]); joined(args.Targets, " ") != row[1] {
			t.Errorf("%v: got %v, %v", row, args.Targets, err)
		}
	}
}

func TestManualPresets(t *testing.T) {
	var names []string
	for _, row := range manualTable(t, "| Preset | Domains |") {
		names = append(names, row[0])
		if domains := presets[row[0]]; fmt.Sprint(domains) != "["+row[1]+"]" {
			t.Errorf("%v: got %v", row, domains)
		}
	}
	for name, hosts := range presetAdditions {
		for _, host := range hosts[:min(2, len(hosts))] {
			if !strings.Contains(manual(t), string(host)) {
				t.Errorf("the manual lacks %s of the %s preset", host, name)
			}
		}
	}
	if !slices.Equal(names, Presets()) {
		t.Errorf("the manual lists %v, want %v", names, Presets())
	}
}

func TestManualErrors(t *testing.T) {
	for _, row := range manualTable(t, "| Line | Error |") {
		if _, err := Parse([]byte(row[0])); fmt.Sprint(err) != row[1] {
			t.Errorf("%v: got %v", row, err)
		}
	}
}
