package image

import (
	"errors"
	"io/fs"
	"os"
)

// Image is the file that holds a volume or a snapshot.
type Image struct {
	// Handle is the volume's handle, or the snapshot's ID.
	Handle   string
	Path     string
	Snapshot bool
}

// Images lists the files of all volumes and snapshots. Unlike ListVolumes, it includes those whose description is unreadable.
// It changes nothing.
func (p *Plugin) Images() ([]Image, error) {
	s := p.store.Load()
	if s == nil {
		return nil, errNoInit
	}
	var images []Image
	for _, k := range []kind{volumes, snapshots} {
		entries, err := os.ReadDir(s.path(k.dir))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, e := range entries {
			path := s.locate(k, e.Name()).image()
			if _, err := os.Lstat(path); k.valid(e.Name()) && !errors.Is(err, fs.ErrNotExist) {
				images = append(images, Image{Handle: e.Name(), Path: path, Snapshot: k == snapshots})
			}
		}
	}
	return images, nil
}
