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
// It changes nothing, so the path of one in a pool, or on a disk that is not mounted, may lead nowhere for now.
func (p *Plugin) Images() ([]Image, error) {
	s := p.store.Load()
	if s == nil {
		return nil, errNoInit
	}
	var images []Image
	for _, k := range []kind{volumes, snapshots} {
		ids, err := s.ids(k)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			it := s.locate(k, id)
			_, err := os.Lstat(it.image())
			if it.site != (site{}) || !errors.Is(err, fs.ErrNotExist) {
				images = append(images, Image{Handle: id, Path: it.image(), Snapshot: k == snapshots})
			}
		}
	}
	return images, nil
}
