package image_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

var empty volume.Source

func TestCreateIsIdempotentByName(t *testing.T) {
	r := newRig(t)
	const name = "../-x y,\n\xff"
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			_, err := r.try(name, template("ext4", 0), empty)
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	v := r.create(name, "ext4")
	r.up(v).write("kept").down()
	r.up(r.create(name, "ext4")).reads("kept").down()

	other := r.create("other", "ext4")
	for _, spec := range []*volume.Spec{template("ext4", 32*mib), template("block", 0), template("xfs", mib)} {
		_, err := r.try(name, spec, empty)
		r.ErrorIs(err, volume.ErrConflict)
	}
	_, err := r.try(name, template("ext4", 0), volume.Source{Volume: other.Handle})
	r.ErrorIs(err, volume.ErrConflict)
	_, err = r.snapshot("s", v)
	r.NoError(err)
	_, err = r.snapshot("s", other)
	r.ErrorIs(err, volume.ErrConflict)
	for _, spec := range []*volume.Spec{template("ext4", mib), template("block", 16*mib)} {
		_, err = r.try("clone", spec, volume.Source{Volume: v.Handle})
		r.ErrorIs(err, volume.ErrInvalid)
	}
	r.noLeftovers()
}

// lacking is a machine without the tools for some filesystems.
type lacking struct {
	mount.Disks
	fsTypes []string
}

func (l lacking) CanFormat(fsType string) error {
	if slices.Contains(l.fsTypes, fsType) {
		return fmt.Errorf("install the tools for %s: %w", fsType, exec.ErrNotFound)
	}
	return nil
}

func TestDefaultFilesystem(t *testing.T) {
	r := newRig(t)
	made := func(name string, size int64) string {
		content, err := r.disks.Examine(r.ctx, r.file(r.copyOf(name, template("", size), empty)))
		r.NoError(err)
		return content.FSType
	}
	r.Equal("xfs", made("large", 300*mib))
	r.Equal("ext4", made("small", 299*mib))
	r.Equal("ext4", made("tiny", 1))
	_, err := r.try("small xfs", template("xfs", 299*mib), empty)
	r.ErrorContains(err, "300 MiB")
	_, err = r.p.CreateVolume(r.ctx, volume.CreateVolumeRequest{Name: "by parameter", Spec: template("", 300*mib), Parameters: map[string]string{"fsType": "ext4"}})
	r.NoError(err)
	r.Equal("ext4", made("by parameter", 300*mib))

	r.restart(lacking{r.disks, []string{"xfs"}})
	r.Equal("ext4", made("no xfsprogs", 300*mib))
	report, err := r.p.Capabilities(r.ctx)
	r.NoError(err)
	r.Equal(capability.No, report.Filesystems["xfs"][capability.Create].Verdict)
	r.Equal(capability.Yes, report.Filesystems["ext4"][capability.Create].Verdict)

	r.restart(lacking{r.disks, []string{"xfs", "ext4"}})
	_, err = r.try("no tools", template("", 0), empty)
	r.ErrorIs(err, exec.ErrNotFound)
	r.create("needs none", "block")
}

func TestForeignHandlesLeadNowhere(t *testing.T) {
	r := newRig(t)
	v := r.create("v", "block")
	snap, err := r.snapshot("s", v)
	r.NoError(err)
	for _, id := range []string{"", ".", "..", "fake-id", r.file(v), v.Handle + "/", "../volumes/" + v.Handle,
		"../snapshots/" + snap.Snapshot, "vol-00000000000000000000000000000000", "vol-/../" + v.Handle} {
		spec := image.Spec(id, image.Options{Block: true})
		_, err := r.p.Attach(r.ctx, volume.AttachRequest{Spec: spec})
		r.ErrorIs(err, volume.ErrNotFound, id)
		_, err = r.snapshot("other", spec)
		r.ErrorIs(err, volume.ErrNotFound, id)
		if id != "" {
			_, err = r.try("other", spec, volume.Source{Snapshot: id})
			r.ErrorIs(err, volume.ErrNotFound, id)
		}
		r.NoError(r.detach(spec))
		r.NoError(r.delete(spec))
		r.NoError(r.p.DeleteSnapshot(r.ctx, volume.DeleteSnapshotRequest{ID: id}))
	}
	r.FileExists(r.file(v))
	r.copyOf("restored", v, snap)
}

func TestBadDisksAreNeverFormatted(t *testing.T) {
	r := newRig(t)
	noise := make([]byte, 2*mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for name, spoil := range map[string]func(data []byte){
		"zeroed superblock": func(data []byte) { clear(data[:4096]) },
		"random bytes":      func(data []byte) { copy(data, noise) },
		"blank":             func(data []byte) { clear(data) },
		"partition table": func(data []byte) {
			clear(data)
			copy(data[446:], "\x00\x20\x21\x00\x83\x0a\x08\x02\x00\x08\x00\x00\x00\x08\x00\x00")
			copy(data[510:], "\x55\xaa")
		},
		"another filesystem": nil,
	} {
		v := r.copyOf(name, template("ext4", 2*mib), empty)
		if data, err := os.ReadFile(r.file(v)); spoil == nil {
			r.command("mkfs.ext2", "-qF", r.file(v))
		} else {
			r.NoError(err)
			spoil(data)
			r.NoError(os.WriteFile(r.file(v), data, 0o600))
		}
		before := r.hash(r.file(v))
		r.copyOf(name, v, empty)
		err := r.p.MountDevice(r.ctx, volume.MountDeviceRequest{Spec: v, StagingPath: r.mkdir()})
		r.ErrorContains(err, "left untouched", name)
		r.Equal(before, r.hash(r.file(v)), name)
	}
	raw := r.create("raw", "block")
	err := r.p.MountDevice(r.ctx, volume.MountDeviceRequest{Spec: image.Spec(raw.Handle, image.Options{}), StagingPath: r.mkdir()})
	r.ErrorIs(err, volume.ErrInvalid)
	r.Zero(r.allocated(r.file(raw)))
}

func TestFullDiskLeavesNothingHalfMade(t *testing.T) {
	r := newRig(t)
	r.moveTo("tmpfs", "4m")
	v := r.create("v", "ext4")
	u := r.up(v).write(string(bytes.Repeat([]byte{1}, mib)))
	r.command("sync", "-f", u.target)
	room, err := r.p.Capacity(r.ctx, volume.CapacityRequest{})
	r.NoError(err)
	for _, spare := range []int64{16 << 10, 0} {
		r.NoError(os.WriteFile(filepath.Join(r.dir, "ballast"), make([]byte, room-spare), 0o600))
		_, errXFS := r.try("xfs", template("xfs", 0), empty)
		_, errExt4 := r.try("ext4", template("ext4", 0), empty)
		_, errClone := r.try("clone", v, volume.Source{Volume: v.Handle})
		_, errSnapshot := r.snapshot("s", v)
		for i, err := range []error{errXFS, errExt4, errClone, errSnapshot} {
			r.ErrorIs(err, volume.ErrExhausted, "call %d with %d bytes free", i, spare)
			r.False(volume.MayHaveHappened(err))
		}
		r.noLeftovers()
	}
	listed, err := r.p.ListVolumes(r.ctx, volume.ListVolumesRequest{})
	r.NoError(err)
	r.Len(listed, 1)
	r.False(r.frozen(u.target))
	u.down()
	r.NoError(r.delete(v))
	r.create("ext4", "ext4")
}

// spy lets a test see what a kill would leave: before a format, and after a freeze.
type spy struct {
	mount.Disks
	look func()
}

func (s spy) Format(ctx context.Context, req mount.FormatRequest) error {
	s.look()
	return s.Disks.Format(ctx, req)
}

func (s spy) Freeze(ctx context.Context, path string) error {
	defer s.look()
	return s.Disks.Freeze(ctx, path)
}

func TestInterruptedFormatIsNeverHandedOut(t *testing.T) {
	r := newRig(t)
	wreck := r.mkdir()
	r.restart(spy{r.disks, func() { r.NoError(os.CopyFS(wreck, os.DirFS(r.dir))) }})
	v := r.create("v", "ext4")
	r.dir = wreck
	r.restart(r.m)
	_, err := r.p.Attach(r.ctx, volume.AttachRequest{Spec: v})
	r.ErrorIs(err, volume.ErrNotFound)
	drafts, _ := filepath.Glob(filepath.Join(wreck, "tmp", "*", "image"))
	r.Len(drafts, 1)
	r.fsck(r.create("v", "ext4"))
	r.noLeftovers()
}

func TestFormatVersion1(t *testing.T) {
	r := newRig(t)
	r.NoError(os.CopyFS(r.dir, os.DirFS("../../testdata/image/v1")))
	// The fixture has only the descriptions. Its images are made here.
	dirs, _ := filepath.Glob(filepath.Join(r.dir, "*", "*"))
	for _, dir := range dirs {
		r.command("mkfs.ext4", "-q", filepath.Join(dir, "image"), "8M")
		r.NoError(os.Truncate(filepath.Join(dir, "image"), 16*mib))
	}
	data := r.create("data", "ext4")
	r.create("raw", "block")
	snaps, err := r.p.ListSnapshots(r.ctx, volume.ListSnapshotsRequest{Volume: data.Handle})
	r.NoError(err)
	r.Len(snaps, 1)
	r.Equal(time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), snaps[0].Created)
	u := r.up(r.copyOf("restored", data, volume.Source{Snapshot: snaps[0].ID}))
	r.Greater(u.total(), int64(8*mib))
	u.down()
	after, _ := filepath.Glob(filepath.Join(r.dir, "[vs]*", "*"))
	r.Equal(dirs, after, "every name led to the fixture's item")

	description := filepath.Join(filepath.Dir(r.file(data)), "meta.json")
	for text, want := range map[string]string{`{"version":2,"fsType":{}}`: "use a newer one", `{"vers`: "restore it", `{}`: "no version"} {
		r.NoError(os.WriteFile(description, []byte(text), 0o600))
		_, err = r.try("data", data, empty)
		r.ErrorContains(err, want)
		_, err = r.p.Attach(r.ctx, volume.AttachRequest{Spec: data})
		r.ErrorContains(err, want)
		r.ErrorContains(r.delete(data), want)
		r.FileExists(r.file(data))
	}
}
