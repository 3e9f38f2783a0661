// Package view holds a holder to its options, whatever its plugin made of them.
//
// A plugin publishes the whole volume at the holder's target, and may ignore read-only. Where the target gives
// too much, the manager either restricts it in place, or binds a view of it at a second path and hands out that.
// [Choose] decides which, and [Restrict] and [Bind] do it. A new kind of restriction is a field
// of record.Access, a case of its NeedsView, and a field of the bind that mount.Info lets [Enforces] check.
package view

import (
	"context"
	"errors"
	"io/fs"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Method is a way to hold a holder to its options.
type Method int

// The methods.
const (
	// AsPublished hands out the target as it is.
	AsPublished Method = iota
	// InPlace hands out the target after Restrict.
	InPlace
	// Bound hands out the path of Bind.
	Bound
)

// Possible reports whether a holder may come to need a view, and so needs a path for one on record from the start.
func Possible(access record.Access) bool { return access.ReadOnly || access.NeedsView() }

// Choose returns the method for a target, or refuses options that cannot be enforced.
// A holder that has had a view keeps it, since its path must not change.
func Choose(access record.Access, target kernel.Resolved, hadView bool) (Method, error) {
	if err := checkTarget(access, target); err != nil {
		return 0, err
	}
	switch {
	case access.NeedsView():
		return Bound, nil
	case !access.ReadOnly || target.Kind == mount.Missing:
		return AsPublished, nil
	case target.ReadOnly && !hadView:
		return AsPublished, nil
	case target.Mounted && !target.Linked && !hadView:
		return InPlace, nil
	}
	return Bound, nil // the target is no mount of its own, so others may share it
}

// checkTarget refuses options that no mount of this target can enforce.
func checkTarget(access record.Access, target kernel.Resolved) error {
	missing := target.Kind == mount.Missing
	device := target.Kind == mount.BlockDevice || target.Kind == mount.CharDevice
	var why string
	switch {
	case missing && access.SubPath != "":
		why = "the plugin's target does not exist, so it has no sub-path"
	case missing && access.NeedsView():
		why = "the plugin's target does not exist, so there is nothing to mount with these options"
	case target.Kind == mount.BlockDevice && access.ReadOnly && !target.ReadOnly:
		why = "the plugin gave a writable block device to a read-only holder, and no mount can stop writes to one; use access mode ReadOnlyMany"
	case device && access.NoDev:
		why = "the volume is a device, which nodev would keep from being opened: leave that out"
	case device && (access.HasUser || !access.IDMap.IsZero()):
		why = "the volume is a device, whose node is the whole host's, so it takes no user or ID map: open the path, and pass the descriptor to the workload"
	case target.IDMapped && !access.IDMap.IsZero():
		why = "the plugin's mount has an ID map already, and cannot take a second: leave the map out"
	default:
		return nil
	}
	return verdict.Refusef(errors.ErrUnsupported, "%s", why)
}

// Enforces reports whether a view that is in place still holds its holder to access.
func Enforces(view mount.Info, access record.Access) bool {
	return (view.ReadOnly || !access.ReadOnly) && restrictions(access).ShownBy(view)
}

// restrictions returns the part of a bind that holds a holder to access.
func restrictions(access record.Access) mount.BindRequest {
	bind := mount.BindRequest{SubPath: access.SubPath, ReadOnly: access.ReadOnly, IDMap: access.IDMap}
	if access.NoSuid {
		bind.Flags |= mount.NoSuid
	}
	if access.NoDev {
		bind.Flags |= mount.NoDev
	}
	if access.NoExec {
		bind.Flags |= mount.NoExec
	}
	return bind
}

// Restrict applies the method InPlace.
func Restrict(ctx context.Context, mounter mount.Mounter, target kernel.Resolved) error {
	return mounter.SetReadOnly(ctx, target.Path)
}

// Request describes a view.
type Request struct {
	Access record.Access
	Target kernel.Resolved
	// Path is where the view goes, and is absolute.
	Path string
	// Replace first detaches the view that is there, as one whose filesystem has died or whose sub-path has been replaced.
	Replace bool
	// OwnerIfEmpty is that of mount.BindRequest.
	OwnerIfEmpty *mount.Owner
}

// Bind applies the method Bound, and returns what the kernel then shows. Repeating it adds no layer.
// It leaves no view that fails to enforce the access.
func Bind(ctx context.Context, mounter mount.Mounter, req Request) (mount.Info, error) {
	bind := restrictions(req.Access)
	bind.Source = req.Target.Path
	bind.Target = req.Path
	bind.OwnerIfEmpty = req.OwnerIfEmpty
	before, err := mounter.Inspect(ctx, req.Path)
	if err != nil {
		return mount.Info{}, err
	}
	// A Mounter cannot add flags to a mount that is in place.
	if req.Replace || before.Mounted && !bind.ShownBy(before) {
		if err := detach(ctx, mounter, req.Path); err != nil {
			return mount.Info{}, err
		}
	}
	err = mount.EnsureBind(ctx, mounter, bind)
	switch {
	case errors.Is(err, fs.ErrInvalid):
		return mount.Info{}, verdict.Invalidf("%v", err)
	case errors.Is(err, errors.ErrUnsupported):
		return mount.Info{}, volume.Refuse(err)
	case err != nil:
		return mount.Info{}, err
	}
	after, err := mounter.Inspect(ctx, req.Path)
	if err != nil || after.Mounted && Enforces(after, req.Access) {
		return after, err
	}
	if err := detach(ctx, mounter, req.Path); err != nil {
		return mount.Info{}, err
	}
	return mount.Info{}, verdict.Refusef(errors.ErrUnsupported,
		"the Mounter does not show the restrictions that were asked for at %q: its Bind must heed every field of mount.BindRequest, and its Inspect report them", req.Path)
}

func detach(ctx context.Context, mounter mount.Mounter, path string) error {
	return mounter.Unmount(ctx, mount.UnmountRequest{Target: path, Lazy: true})
}

// Remove undoes Bind, if there is anything to undo.
func Remove(ctx context.Context, mounter mount.Mounter, path string) error {
	return mount.Clear(ctx, mounter, path)
}
