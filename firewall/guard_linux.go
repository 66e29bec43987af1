package firewall

import (
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"
)

// foreignChanges counts, from an arbitrary start, the transactions that others
// have made in any table. Asking for that is one small request, whereas
// listening for changes would have the kernel echo each of our own admissions.
func (f *Firewall) foreignChanges() (uint32, error) {
	generation, err := f.reader.Generation()
	return generation - f.conn.Commits, err
}

// guard rebuilds the table if a write has failed or somebody has changed it.
// The caller holds f.write.
func (f *Firewall) guard() {
	if f.fault != nil {
		if f.layout = nil; f.install() == nil {
			f.log.Info("the table can be written again")
		}
	} else if damage := f.inspect(); damage != nil {
		_ = f.repair(damage) // An error is kept as the fault.
	} else if f.sumStale {
		_ = f.install()
	}
}

// repair rebuilds a table that isn't as it was left. The caller holds f.write.
func (f *Firewall) repair(damage error) error {
	f.noteDamage(damage)
	err := f.install()
	if err != nil {
		f.log.Error("lookups fail until the table can be written", zap.Error(err))
	}
	return err
}

func (f *Firewall) noteDamage(damage error) {
	f.log.Warn("the table was changed from outside; rebuilding it", zap.Error(damage))
	f.repairs.Add(1)
	f.layout = nil
}

// inspect says how the table differs from what was written, if it does.
func (f *Firewall) inspect() error {
	foreign, err := f.foreignChanges()
	if err != nil || foreign == f.foreign {
		return err
	}
	now, err := f.reader.Outline(table.Name)
	switch {
	case err != nil:
		return err
	case !now.Exists:
		return errors.New("it is gone")
	case now.Sum != f.sum:
		return errors.New("its chains, rules or sets differ")
	}
	want := f.layout.contents(f.ledger, f.earlier)
	for base, set := range f.layout.definitions() {
		if set.Constant {
			continue
		}
		got, err := f.reader.Keys(table.Name, set.Name)
		if err != nil {
			return err
		}
		missing := slices.ContainsFunc(want[base], func(key []byte) bool { return !got[string(key)] })
		for _, key := range want[base] {
			delete(got, string(key))
		}
		if missing || len(got) > 0 {
			return fmt.Errorf("the elements of set %s differ", set.Name)
		}
	}
	f.foreign = foreign
	return nil
}
