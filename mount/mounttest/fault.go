package mounttest

import (
	"cmp"
	"path/filepath"
	"slices"
	"syscall"
)

// Op names a method of mount.Mounter or mount.Disks.
type Op string

// The operations that can be made to fail.
const (
	OpBind        Op = "bind"
	OpMount       Op = "mount"
	OpUnmount     Op = "unmount"
	OpSetReadOnly Op = "set read-only"
	OpInspect     Op = "inspect"
	OpProbe       Op = "probe"
	OpList        Op = "list"
	OpRemove      Op = "remove"
	OpRemoveAll   Op = "remove all"
	OpSetGroup    Op = "set group"
	OpUsage       Op = "measure"
	OpBootID      Op = "read boot id"
)

// The operations of FakeDisks. Their path is the file, the device or the mount point; the last two have none.
const (
	OpAttachLoop     Op = "attach"
	OpFindLoop       Op = "find the loop device of"
	OpDetachLoop     Op = "detach"
	OpResizeLoop     Op = "resize the loop device of"
	OpExamine        Op = "examine"
	OpFormat         Op = "format"
	OpGrow           Op = "grow"
	OpCheck          Op = "check"
	OpFreeze         Op = "freeze"
	OpThaw           Op = "thaw"
	OpCanFormat      Op = "can format"
	OpCanGrowMounted Op = "can grow mounted"
)

// Fault is a failure to inject. The zero value fails every operation until it is cleared.
type Fault struct {
	// Op, if set, limits the fault to one operation.
	Op Op
	// Path, if set, limits the fault to calls whose path, or target, is at or beneath it.
	Path string
	// Err is the cause that the call reports. It defaults to syscall.EIO.
	Err error
	// Times, if set, clears the fault after it has struck that often.
	Times int
	// After lets the call take effect before it fails.
	After bool
}

// Fail injects a fault, and returns a function that clears it. Of several that match a call, the oldest strikes.
func (f *Fake) Fail(fault Fault) (cancel func()) {
	fault.Err = cmp.Or[error](fault.Err, syscall.EIO)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = append(f.faults, &fault)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.faults = slices.DeleteFunc(f.faults, func(other *Fault) bool { return other == &fault })
	}
}

// strike runs do, subject to the first fault that matches. A test's own controls have no op and never match.
func (f *Fake) strike(op Op, path string, do func() error) error {
	i := slices.IndexFunc(f.faults, func(c *Fault) bool {
		return op != "" && (c.Op == "" || c.Op == op) && (c.Path == "" || within(filepath.Clean(c.Path), filepath.Clean(path)))
	})
	if i < 0 {
		return do()
	}
	fault := f.faults[i]
	if fault.After {
		if err := do(); err != nil {
			return err
		}
	}
	if fault.Times == 1 {
		f.faults = slices.Delete(f.faults, i, i+1)
	}
	fault.Times--
	return fault.Err
}
