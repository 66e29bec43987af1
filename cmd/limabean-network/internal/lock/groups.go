//go:build linux

package lock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// privilegedGroups are those whose members can become root.
var privilegedGroups = []string{"root", "sudo", "admin", "wheel", "disk", "docker", "lxd", "incus-admin", "libvirt"}

func (l *Lock) privilegedMemberships() ([]string, error) {
	groups, err := l.m.Groups(l.user)
	var names []string
	for _, group := range groups {
		if slices.Contains(privilegedGroups, group.Name) {
			names = append(names, group.Name)
		}
	}
	return names, err
}

// leaveGroups notes the memberships before it ends them, so that an
// interruption loses none.
func (l *Lock) leaveGroups(ctx context.Context) error {
	groups, err := l.privilegedMemberships()
	if err != nil {
		return err
	}
	s, err := l.readState()
	if err == nil {
		s.Groups = slices.Compact(slices.Sorted(slices.Values(append(s.Groups, groups...))))
		err = l.m.WriteJSON(StateFile, s)
	}
	for _, group := range groups {
		err = errors.Join(err, l.m.Run(ctx, "gpasswd", "--delete", l.user.Name, group))
	}
	return err
}

func (l *Lock) rejoinGroups(ctx context.Context) error {
	s, err := l.readState()
	for _, group := range s.Groups {
		if l.m.HasGroup(group) {
			err = errors.Join(err, l.m.Run(ctx, "gpasswd", "--add", l.user.Name, group))
		}
	}
	return err
}

func (l *Lock) auditGroups() error {
	groups, err := l.privilegedMemberships()
	if len(groups) > 0 {
		return fmt.Errorf("%s is a member of %s", l.user.Name, strings.Join(groups, ", "))
	}
	return err
}
