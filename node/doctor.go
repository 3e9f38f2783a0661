package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/volkit/volkit/internal/aside"
	"github.com/volkit/volkit/internal/paths"
	"github.com/volkit/volkit/internal/rootdir"
	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume/nfs"
)

// Level says how much a finding matters.
type Level string

// The levels.
const (
	LevelOK Level = "ok"
	// LevelWarning is something that stands in the way of nothing now in use.
	LevelWarning Level = "warning"
	LevelProblem Level = "problem"
)

// Finding is the result of one of Doctor's checks.
type Finding struct {
	// Check is "privileges", "root", "propagation", "disks", "helpers", "socket", "namespace", "engines", "docker", "podman", "files", "secrets", "state" or "leftovers".
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	// Remedy says how to mend it.
	Remedy string `json:"remedy,omitempty"`
}

// Doctor checks what usually goes wrong. It changes nothing, and waits for no other owner of the root.
func (c *Client) Doctor(ctx context.Context) ([]Finding, error) {
	return doctor.send(ctx, c, struct{}{})
}

var doctor = define("doctor", peeks, func(c *call, ctx context.Context, _ struct{}) ([]Finding, error) {
	return checkup{c}.run(ctx), ctx.Err()
})

// checkup is a call of Doctor.
type checkup struct{ *call }

func (c checkup) run(ctx context.Context) []Finding {
	propagation := c.checkPropagation(ctx)
	status, state := c.checkState(ctx)
	return slices.Concat(
		[]Finding{checkPrivileges(), c.checkRoot(ctx), propagation},
		c.checkDisks(ctx), c.checkHelpers(status), c.checkDrivers(ctx, status, propagation), c.checkProcesses(), c.n.found.check(ctx), c.checkEngines(ctx),
		c.checkFiles(), c.checkSecrets(ctx, status), state,
	)
}

func fine(check, format string, args ...any) Finding {
	return Finding{Check: check, Level: LevelOK, Message: fmt.Sprintf(format, args...)}
}

func missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

const (
	// maxRoot keeps targets within the 128 bytes that every CSI driver must accept.
	maxRoot = 48
	minRoom = 16 << 20
)

func (c checkup) checkRoot(ctx context.Context) Finding {
	root := c.n.cfg.Root
	usage, err := c.n.mounter().Usage(ctx, mount.UsageRequest{Path: root})
	info, statErr := os.Stat(root)
	switch {
	case isReadOnly(root):
		return Finding{"root", LevelProblem, root + " is on a read-only filesystem, so nothing can be recorded",
			"see dmesg for the cause, repair the filesystem if need be, and mount it read-write"}
	case errors.Is(statErr, fs.ErrNotExist):
		return fine("root", "%s does not exist yet", root)
	case rootdir.Failed(statErr):
		return Finding{"root", LevelProblem, statErr.Error(), rootdir.Remount}
	case statErr != nil || !info.IsDir():
		return Finding{"root", LevelProblem, fmt.Sprint(cmp.Or(statErr, errors.New(root+" is not a directory"))), "choose another root"}
	case err == nil && usage.Bytes.Total > 0 && usage.Bytes.Available < minRoom:
		return Finding{"root", LevelProblem, fmt.Sprintf("%s has %d bytes free", root, usage.Bytes.Available), "make room: on a full disk volumes can be released, and not acquired"}
	case len(root) > maxRoot:
		return Finding{"root", LevelWarning, fmt.Sprintf("%s has %d bytes, so paths under it are longer than some drivers accept", root, len(root)), fmt.Sprintf("use a root of at most %d", maxRoot)}
	}
	return fine("root", "%s", root)
}

func (c checkup) checkPropagation(ctx context.Context) Finding {
	mounts, err := c.n.mounter().List(ctx, "/")
	if err != nil {
		return Finding{"propagation", LevelWarning, "cannot read the mount table: " + err.Error(), "real mounts need Linux, with /proc mounted"}
	}
	beneath := paths.MountOf(c.n.cfg.Root, mounts)
	if beneath.Shared {
		return fine("propagation", "the root is on a shared mount")
	}
	return Finding{"propagation", LevelWarning, "the root is not on a shared mount, so mounts do not pass to or from a container",
		"mount --make-rshared " + shell(cmp.Or(beneath.Path, "/"))}
}

func (c checkup) checkHelpers(s Status) (found []Finding) {
	need := func(inUse bool, err error, remedy string) {
		if err != nil {
			found = append(found, Finding{"helpers", map[bool]Level{false: LevelWarning, true: LevelProblem}[inUse], err.Error(), remedy})
		}
	}
	disks, err := mount.AsDisks(c.n.mounter())
	if need(false, err, "use Linux for volkit/image"); err == nil {
		need(false, disks.CanFormat("ext4"), "install e2fsprogs, for volkit/image")
		need(false, disks.CanFormat("xfs"), "install xfsprogs, for volkit/image volumes that grow in use")
		_, err := os.Stat("/dev/loop-control")
		need(false, err, "modprobe loop, for volkit/image")
	}
	if missing("/sbin/mount.nfs") {
		need(slices.ContainsFunc(s.Volumes, func(v VolumeStatus) bool { return v.Driver == nfs.Name }),
			errors.New("there is no /sbin/mount.nfs"), "install nfs-common or nfs-utils, for volkit/nfs")
	}
	if len(found) == 0 {
		found = append(found, fine("helpers", "all that the built-in plugins need is installed"))
	}
	return found
}

func (c checkup) checkDrivers(ctx context.Context, s Status, propagation Finding) []Finding {
	drivers := c.drivers()
	names := slices.Sorted(maps.Keys(drivers))
	found := make([][]Finding, len(names))
	var wg sync.WaitGroup
	for i, name := range names {
		needed := slices.ContainsFunc(s.Volumes, func(v VolumeStatus) bool { return v.Driver == name }) ||
			slices.ContainsFunc(slices.Concat(c.given, c.n.given), func(d Driver) bool { return d.Name == name })
		wg.Go(func() { found[i] = c.checkDriver(ctx, drivers[name], needed, propagation) })
	}
	if wg.Wait(); c.silent != nil {
		found = append(found, []Finding{{"socket", LevelProblem, c.silent.Error(), "start the driver, or correct the endpoint"}})
	}
	return slices.Concat(found...)
}

func (c checkup) checkDriver(ctx context.Context, d Driver, needed bool, propagation Finding) (found []Finding) {
	for _, endpoint := range d.endpoints() {
		f := fine("socket", "%s answers at %s", d.Name, endpoint)
		if err := c.n.drivers.ping(ctx, d.Name, endpoint); err != nil {
			f = Finding{"socket", LevelWarning, d.Name + ": " + err.Error(), "start the driver, or give its present endpoint"}
			if needed {
				f.Level = LevelProblem
			}
		}
		found = append(found, f)
	}
	if path, err := socket.Path(d.Endpoint); err == nil && found[0].Level == LevelOK {
		found = append(found, checkNamespace(ctx, d.Name, path, c.n.cfg.Root, propagation))
	}
	return found
}

func (c checkup) checkState(ctx context.Context) (s Status, found []Finding) {
	err := c.n.unowned
	if c.m != nil && err == nil {
		s, err = c.audit(ctx)
	}
	switch {
	case errors.Is(err, manager.ErrLocked):
		return s, []Finding{{"state", LevelWarning, "not checked: a process that serves no socket has the root open", "try again when it has finished"}}
	case errors.Is(err, manager.ErrDamaged) && c.m == nil:
		return s, []Finding{{"state", LevelProblem, err.Error(), c.commandLine("reconcile --rebuild")}}
	case errors.Is(err, fs.ErrPermission):
		return s, []Finding{{"state", LevelProblem, err.Error(), "run as the root's owner"}}
	case err != nil:
		return s, []Finding{{"state", LevelProblem, err.Error(), "mend that, then run " + c.commandLine("doctor")}}
	}
	for _, v := range s.Volumes {
		if v.Next == c.commandLine("doctor") {
			v.Next = "mend the cause, then run " + c.commandLine("reconcile")
		}
		if v.Next != "" {
			found = append(found, Finding{"state", LevelProblem, fmt.Sprintf("volume %s %s%s", cmp.Or(v.Name, v.Handle), v.Condition(), hinted(v.Error)), v.Remedy()})
		}
	}
	for _, a := range s.Assets {
		if a.Next != "" {
			found = append(found, Finding{"state", LevelProblem, fmt.Sprintf("%s %s %s%s", a.Kind, a.Name, a.Condition(), hinted(a.Error)), a.Remedy()})
		}
	}
	if len(found) == 0 {
		found = append(found, fine("state", "the records and the kernel agree; volumes in use: %d", len(s.Volumes)))
	}
	return s, append(found, c.checkLeftovers(s)...)
}

func (c checkup) checkLeftovers(s Status) (found []Finding) {
	for _, path := range s.Leftovers {
		found = append(found, describeLeftover(path))
	}
	found = append(found, c.checkImages(s)...)
	if len(found) == 0 {
		found = append(found, fine("leftovers", "none"))
	}
	return found
}

func describeLeftover(path string) Finding {
	if aside.Is(path) {
		return Finding{"leftovers", LevelWarning, aside.Describe(path), aside.Remedy}
	}
	return Finding{"leftovers", LevelWarning, "no record explains " + path,
		"acquire its holder again, or unmount it and move its content away; prune then removes it"}
}
