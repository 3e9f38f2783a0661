package record

import (
	"encoding/json"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/volkit/volkit/internal/store"
)

// Contents is all that Open has read. A record that could not be read costs only itself.
type Contents struct {
	// Volumes is by key.
	Volumes map[string]*StoredVolume
	// Assets has one of phase Damaged, with only a kind and a name, for each that is unreadable.
	Assets    []Asset
	Leftovers []string
}

// StoredVolume is a volume with its holders. If its own record is unreadable, Volume is blank and Damaged.
type StoredVolume struct {
	Name    VolumeName
	Volume  Volume
	Holders []Holder
	// DropUnreadable deletes the records of the holders that could not be read.
	DropUnreadable []Change
}

// add takes in one record, and reports whether it was sound.
func (c *Contents) add(stored store.Change) bool {
	switch stored.Bucket {
	case volumesBucket:
		name, _, isHolder := strings.Cut(stored.Name, "/")
		if isHolder {
			return c.volume(name).addHolder(stored)
		}
		return c.volume(name).setRecord(stored)
	case assetsBucket:
		return c.addAsset(stored)
	case leftoversBucket:
		if filepath.IsLocal(stored.Name) {
			c.Leftovers = append(c.Leftovers, stored.Name)
		}
	}
	return true
}

// volume returns the volume of that name, which counts as damaged until its record has been read.
func (c *Contents) volume(name string) *StoredVolume {
	number, key, _ := strings.Cut(name, "-")
	if c.Volumes[key] == nil {
		serial, _ := strconv.ParseUint(number, 16, 64) // the checksum covers the name
		v := &StoredVolume{Name: VolumeName{Serial: serial, Key: key}, Volume: NewVolume(key)}
		v.Volume.Down = false
		v.Volume.Damaged = true
		c.Volumes[key] = v
	}
	return c.Volumes[key]
}

func (v *StoredVolume) setRecord(stored store.Change) bool {
	var rec Volume
	if json.Unmarshal(stored.Value, &rec) != nil || rec.Usage == nil || rec.Usage.Spec == nil || !filepath.IsLocal(rec.Staging) {
		return false
	}
	v.Volume = rec
	return true
}

func (v *StoredVolume) addHolder(stored store.Change) bool {
	var rec Holder
	if json.Unmarshal(stored.Value, &rec) != nil || !filepath.IsLocal(rec.Target) || !filepath.IsLocal(rec.OwnPath()) {
		v.DropUnreadable = append(v.DropUnreadable, Change{Key: stored.Key})
		return false
	}
	v.Holders = append(v.Holders, rec)
	return true
}

func (c *Contents) addAsset(stored store.Change) bool {
	var rec Asset
	if json.Unmarshal(stored.Value, &rec) != nil || stored.Name != rec.StoredName() || !rec.sound() {
		kind, name, _ := strings.Cut(stored.Name, "/")
		if kind != string(Retained) { // that has no name under which to show it
			c.Assets = append(c.Assets, Asset{Kind: Kind(kind), Name: name, Phase: Damaged})
		}
		return false
	}
	rec.dropUnmatched()
	c.Assets = append(c.Assets, rec)
	return true
}
