//go:build linux

package machine

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A User is an entry of /etc/passwd.
type User struct {
	Name     string
	UID, GID int
	Home     string
}

// A Group is an entry of /etc/group.
type Group struct {
	Name string
	GID  int
}

// ErrNoUser says that /etc/passwd has no such entry.
var ErrNoUser = errors.New("no such user")

// User looks up a local account.
func (m *Machine) User(name string) (User, error) {
	rows, err := m.table("/etc/passwd", 7)
	if err != nil {
		return User{}, err
	}
	for _, row := range rows {
		if row[0] == name {
			uid, uidErr := strconv.Atoi(row[2])
			gid, gidErr := strconv.Atoi(row[3])
			return User{Name: name, UID: uid, GID: gid, Home: row[5]}, errors.Join(uidErr, gidErr)
		}
	}
	return User{}, fmt.Errorf("%w: %q", ErrNoUser, name)
}

// Groups returns the groups that list the user as a member.
func (m *Machine) Groups(u User) ([]Group, error) {
	rows, err := m.table("/etc/group", 4)
	if err != nil {
		return nil, err
	}
	var groups []Group
	for _, row := range rows {
		if slices.Contains(strings.Split(row[3], ","), u.Name) {
			gid, err := strconv.Atoi(row[2])
			if err != nil {
				return nil, fmt.Errorf("/etc/group: %w", err)
			}
			groups = append(groups, Group{Name: row[0], GID: gid})
		}
	}
	return groups, nil
}

// HasGroup reports whether the group exists.
func (m *Machine) HasGroup(name string) bool {
	rows, _ := m.table("/etc/group", 4)
	return slices.ContainsFunc(rows, func(row []string) bool { return row[0] == name })
}

// table returns the lines of a colon-separated file that have this many fields.
func (m *Machine) table(path string, fields int) ([][]string, error) {
	text, err := m.Read(path)
	var rows [][]string
	for line := range strings.SplitSeq(text, "\n") {
		if row := strings.Split(line, ":"); len(row) == fields {
			rows = append(rows, row)
		}
	}
	return rows, err
}
