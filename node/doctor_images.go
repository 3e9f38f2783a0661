package node

import (
	"fmt"
	"path/filepath"

	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/volume/image"
)

// checkImages lists the data of volkit/image that no record names, as after a Retain or a forced delete.
func (c *call) checkImages(s Status) (found []Finding) {
	plugin, _ := c.n.plugins.FindPluginByName(image.Name)
	store, ok := plugin.(*image.Plugin)
	if !ok {
		return nil
	}
	images, err := store.Images()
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
	for _, img := range images {
		if named[img.Handle] {
			continue
		}
		kind := "snapshot"
		remedy := "if nothing needs it, remove " + shell(filepath.Dir(img.Path))
		if !img.Snapshot {
			kind = "volume"
			remedy = fmt.Sprintf("to use it, write a PersistentVolume with csi: {driver: %s, volumeHandle: %s}; %s", image.Name, img.Handle, remedy)
		}
		if unfinished {
			remedy = "it may belong to an unfinished create: run " + c.commandLine("reconcile")
		}
		found = append(found, Finding{"leftovers", LevelWarning, fmt.Sprintf("no record names the %s %s of %s, at %s", kind, img.Handle, image.Name, img.Path), remedy})
	}
	return found
}
