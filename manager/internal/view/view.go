// Package view holds a holder to its options, whatever its plugin made of them.
//
// A plugin publishes the whole volume at the holder's target, and may ignore read-only. Where the target gives
// too much, the manager either restricts it in place, or binds a view of it at a second path and hands out that.
// [Choose] decides which, and [Restrict] and [Bind] do it. A new kind of restriction is a field
// of record.Access, a case of [Possible] and Choose, and a field of the bind.
package view

import (
	"context"
	"errors"
	"io/fs"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/mount"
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
func Possible(access record.Access) bool { return access.ReadOnly || access.SubPath != "" }

// Choose returns the method for a target, or refuses options that cannot be enforced.
// A holder that has had a view keeps it, since its path must not change.
func Choose(access record.Access, target kernel.Resolved, hadView bool) (Method, error) {
	missing := target.Kind == mount.Missing
	switch {
	case access.SubPath != "" && missing:
		return 0, verdict.Refusef(errors.ErrUnsupported, "the plugin's target does not exist, so it has no sub-path")
	case access.SubPath != "":
		return Bound, nil
	case !access.ReadOnly || missing:
		return AsPublished, nil
	case target.ReadOnly && !hadView:
		return AsPublished, nil
	case target.Kind == mount.BlockDevice:
		return 0, verdict.Refusef(errors.ErrUnsupported, "the plugin gave a writable block device to a read-only holder, and no mount can stop writes to one; use access mode ReadOnlyMany")
	case target.Mounted && !target.Linked && !hadView:
		return InPlace, nil
	}
	return Bound, nil // the target is no mount of its own, so others may share it
}

// Enforces reports whether a view that is in place still holds its holder to access.
func Enforces(view mount.Info, access record.Access) bool { return view.ReadOnly || !access.ReadOnly }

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
}

// Bind applies the method Bound. Repeating it adds no layer.
func Bind(ctx context.Context, mounter mount.Mounter, req Request) error {
	if req.Replace {
		if err := mounter.Unmount(ctx, mount.UnmountRequest{Target: req.Path, Lazy: true}); err != nil {
			return err
		}
	}
	err := mount.EnsureBind(ctx, mounter, mount.BindRequest{
		Source:   req.Target.Path,
		Target:   req.Path,
		SubPath:  req.Access.SubPath,
		ReadOnly: req.Access.ReadOnly,
	})
	if errors.Is(err, fs.ErrInvalid) {
		return verdict.Invalidf("%v", err)
	}
	return err
}

// Remove undoes Bind, if there is anything to undo.
func Remove(ctx context.Context, mounter mount.Mounter, path string) error {
	return mount.Clear(ctx, mounter, path)
}
