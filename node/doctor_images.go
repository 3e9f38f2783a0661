package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume/image"
)

// checkImages lists the data of volkit/image that has no name: what is retained, and what no record tells of.
func (c checkup) checkImages(s Status) (found []Finding) {
	images, err := c.n.images().Images()
	if err != nil {
		return []Finding{{"leftovers", LevelWarning, "cannot list the images: " + err.Error(), "mend that, then run " + c.commandLine("doctor")}}
	}
	named := map[string]bool{}
	for _, v := range s.Volumes {
		named[v.Handle] = true
	}
	unfinished := false // a create learns its handle only after the image exists
	for _, a := range s.Assets {
		named[a.Handle] = true
		unfinished = unfinished || a.Handle == "" && a.State != manager.StateDamaged && a.Driver == image.Name
	}
	retained := c.retainedImages()
	for _, img := range images {
		if named[img.Handle] {
			continue
		}
		kind := manager.KindVolume
		if img.Snapshot {
			kind = manager.KindSnapshot
		}
		subject := fmt.Sprintf("no record names the %s %s", kind, img.Handle)
		remedy := "remove " + shell(filepath.Dir(img.Path))
		adopt := c.adoptCommand(manager.Asset{Name: "NAME", Class: "CLASS"}, img.Handle)
		former, isRetained := retained[img.Handle]
		if isRetained {
			subject = fmt.Sprintf("the deleted %s %q is retained as %s", kind, former.Name, img.Handle)
			remedy = "run " + c.commandLine("dismiss", img.Handle) + " and then " + c.commandLine("doctor")
			adopt = c.adoptCommand(former, img.Handle)
		}
		remedy = "if nothing needs it, " + remedy
		switch {
		case unfinished && !isRetained:
			remedy = "it may belong to an unfinished create: run " + c.commandLine("reconcile")
		case !img.Snapshot:
			remedy = "to use it, run " + adopt + "; " + remedy
		}
		found = append(found, Finding{"leftovers", LevelWarning, fmt.Sprintf("%s of %s, at %s", subject, image.Name, img.Path), remedy})
	}
	return found
}

// retainedImages returns what the retained images were, by handle.
func (c checkup) retainedImages() map[string]manager.Asset {
	if c.m == nil {
		return nil
	}
	byHandle := map[string]manager.Asset{}
	for _, kept := range c.m.Retained() {
		if kept.Driver == image.Name {
			byHandle[kept.Handle] = kept.Asset
		}
	}
	return byHandle
}

// checkDisks looks at the disks and pools of volkit/image. Where they are well, it has nothing to say.
func (c checkup) checkDisks(ctx context.Context) (found []Finding) {
	disks, err := c.n.images().Disks(ctx)
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		found = append(found, Finding{"disks", LevelWarning, "cannot list the disks of the images: " + err.Error(), "mend that, then run " + c.commandLine("doctor")})
	}
	for _, disk := range disks {
		what := "the disk of " + disk.Path
		remedy := `make room on it; the volumes of a class with the parameter reserve: "true" always have theirs`
		if disk.Pool {
			what = fmt.Sprintf("the pool of class %q", disk.Class)
			remedy = "delete volumes or snapshots of that class, or raise its poolSize and run " + c.commandLine("reconcile")
		}
		switch {
		case disk.Err != nil:
			found = append(found, Finding{"disks", LevelProblem, disk.Err.Error(), "mend that, then run " + c.commandLine("reconcile")})
		case disk.NearlyFull():
			message := fmt.Sprintf("%s is nearly full, with %dMi of %dMi free: writes to its thin volumes fail once there is no room", what, disk.Room.Available>>20, disk.Room.Total>>20)
			found = append(found, Finding{"disks", LevelWarning, message, remedy})
		}
	}
	return found
}
