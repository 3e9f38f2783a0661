package node

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/volkit/volkit/manager"
)

// dependents names what needs one driver, apart by how each is got rid of.
type dependents struct {
	// volumes are held, or were created here.
	volumes, snapshots                 []string
	inFiles                            []string
	retainedVolumes, retainedSnapshots []string
}

// dependents is by driver, and asks none.
func (c *call) dependents() map[string]dependents {
	all := map[string]dependents{}
	status := c.m.Status()
	for _, v := range status.Volumes {
		d := all[v.Driver]
		d.volumes = append(d.volumes, cmp.Or(v.Name, v.Handle))
		all[v.Driver] = d
	}
	for _, a := range status.Assets {
		d := all[a.Driver]
		if a.Kind == manager.KindVolume {
			d.volumes = append(d.volumes, a.Name)
		} else {
			d.snapshots = append(d.snapshots, a.Name)
		}
		all[a.Driver] = d
	}
	for _, kept := range c.m.Retained() {
		d := all[kept.Driver]
		if kept.Kind == manager.KindVolume {
			d.retainedVolumes = append(d.retainedVolumes, kept.Name)
		} else {
			d.retainedSnapshots = append(d.retainedSnapshots, kept.Name)
		}
		all[kept.Driver] = d
	}
	for _, set := range c.sets {
		for _, name := range set.VolumeNames() {
			spec, err := set.Spec(name)
			if err != nil { // no driver could serve it
				continue
			}
			d := all[spec.Driver]
			d.inFiles = append(d.inFiles, spec.Name)
			all[spec.Driver] = d
		}
	}
	return all
}

// distinct joins lists in order, with each name once.
func distinct(lists ...[]string) []string {
	names := slices.Concat(lists...)
	slices.Sort(names)
	return slices.Compact(names)
}

// names returns no nil. What is retained counts apart from a namesake, which is other data.
func (d dependents) names() (volumes, snapshots []string) {
	volumes = append([]string{}, slices.Concat(distinct(d.volumes, d.inFiles), d.retainedVolumes)...)
	snapshots = append([]string{}, slices.Concat(d.snapshots, d.retainedSnapshots)...)
	return volumes, snapshots
}

// describeDependents names each, and the way to be rid of it.
func (c *call) describeDependents(d dependents) string {
	var parts []string
	add := func(wayOut string, lists ...[]string) {
		const most = 20
		names := slices.Concat(lists...)
		if len(names) > most {
			names = append(names[:most], fmt.Sprintf("and %d more", len(names)-most))
		}
		if len(names) > 0 {
			parts = append(parts, strings.Join(names, ", ")+": "+wayOut)
		}
	}
	add("release and delete those first", titled("volume", distinct(d.volumes)), titled("snapshot", d.snapshots))
	add("take those out of the files first", titled("PersistentVolume", distinct(d.inFiles)))
	dismiss := fmt.Sprintf("see `%s`, and first give each up with `%s`, which deletes no data", c.commandLine("ls --retained"), c.commandLine("dismiss HANDLE"))
	add(dismiss, titled("retained volume", d.retainedVolumes), titled("retained snapshot", d.retainedSnapshots))
	return strings.Join(parts, "; and by ")
}

func titled(kind string, names []string) (titles []string) {
	for _, name := range names {
		titles = append(titles, fmt.Sprintf("%s %q", kind, name))
	}
	return titles
}
