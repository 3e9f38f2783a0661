package paths

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/mount"
)

func TestWithin(t *testing.T) {
	for dir, want := range map[string]bool{
		"/": true, "/srv": true, "/srv/": true, "/srv/data": true,
		"": false, "/sr": false, "/srv/dat": false, "/srv/data/more": false,
	} {
		assert.Equal(t, want, Within("/srv/data", dir), dir)
	}
	assert.True(t, Within("/srv/..data", "/srv"))
	assert.False(t, Within("/srv/../etc", "/srv"))
}

func TestMountOf(t *testing.T) {
	mounts := []mount.Entry{{Path: "/srv"}, {Path: "/srv", Shared: true}, {Path: "/"}, {Path: "/srv/dat"}}
	assert.Equal(t, mounts[1], MountOf("/srv/data", mounts))
	assert.Equal(t, mounts[2], MountOf("/var", mounts))
	assert.Zero(t, MountOf("/var", mounts[:2]))
}
