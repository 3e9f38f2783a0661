package image_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/image"
)

const mib = 1 << 20

// rig is a plugin on the kernel, and a caller for it.
type rig struct {
	*testing.T
	*require.Assertions
	ctx   context.Context
	m     mounttest.Machine
	disks mount.Disks
	dir   string
	p     *image.Plugin
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return newSerialRig(t)
}

func newSerialRig(t *testing.T) *rig {
	r := &rig{T: t, Assertions: require.New(t), ctx: t.Context(), m: mounttest.KernelWithDisks(t)}
	r.disks, _ = mount.AsDisks(r.m)
	r.dir = r.mkdir()
	r.restart(r.m)
	return r
}

func (r *rig) restart(m mount.Mounter) {
	r.p = image.New()
	r.NoError(r.p.Init(volume.VolumeHost{Dir: r.dir, Mounter: m}))
}

// moveTo puts the plugin's directory on a tmpfs, which has no reflinks, or on xfs, which has.
func (r *rig) moveTo(fsType, size string) {
	req := mount.MountRequest{Source: "tmpfs", Target: r.mkdir(), FSType: fsType, Options: []string{"size=" + size}}
	if r.dir = req.Target; fsType == "xfs" {
		file := filepath.Join(r.mkdir(), "disk")
		r.command("truncate", "-s", size, file)
		r.NoError(r.disks.Format(r.ctx, mount.FormatRequest{Device: file, FSType: fsType}))
		loop, err := r.disks.AttachLoop(r.ctx, mount.LoopRequest{File: file})
		r.NoError(err)
		req.Source, req.Options = loop.Device, nil
	}
	r.NoError(r.m.Mount(r.ctx, req))
	r.restart(r.m)
}

func (r *rig) mkdir() string {
	dir, err := os.MkdirTemp(r.m.Dir(), "")
	r.NoError(err)
	return dir
}

func (r *rig) command(name string, args ...string) {
	r.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	r.NoError(err, "%s: %s", name, out)
}

// template takes a filesystem type or "block".
func template(kind string, size int64) *volume.Spec {
	spec := image.Spec("", image.Options{Block: true})
	if kind != "block" {
		spec = image.Spec("", image.Options{FSType: kind})
	}
	if spec.Capacity = size; size == 0 {
		spec.Capacity = map[string]int64{"xfs": 300 * mib, "ext4": 16 * mib, "block": mib}[kind]
	}
	return spec
}

func (r *rig) try(name string, spec *volume.Spec, from volume.Source) (*volume.Spec, error) {
	made, err := r.p.CreateVolume(r.ctx, volume.CreateVolumeRequest{Name: name, Spec: spec, Source: from})
	spec = spec.Clone()
	spec.Handle = made.Handle
	return spec, err
}

func (r *rig) copyOf(name string, spec *volume.Spec, from volume.Source) *volume.Spec {
	r.Helper()
	spec, err := r.try(name, spec, from)
	r.NoError(err)
	return spec
}

func (r *rig) create(name, kind string) *volume.Spec {
	r.Helper()
	return r.copyOf(name, template(kind, 0), volume.Source{})
}

func (r *rig) snapshot(name string, spec *volume.Spec) (volume.Source, error) {
	snap, err := r.p.CreateSnapshot(r.ctx, volume.CreateSnapshotRequest{Name: name, Spec: spec})
	return volume.Source{Snapshot: snap.ID}, err
}

func (r *rig) delete(spec *volume.Spec) error {
	return r.p.DeleteVolume(r.ctx, volume.DeleteVolumeRequest{Spec: spec})
}

func (r *rig) detach(spec *volume.Spec) error {
	return r.p.Detach(r.ctx, volume.DetachRequest{Spec: spec})
}

func (r *rig) file(spec *volume.Spec) string {
	return filepath.Join(r.dir, "volumes", spec.Handle, "image")
}

func (r *rig) hash(file string) []byte {
	f, err := os.Open(file)
	r.NoError(err)
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	r.NoError(errors.Join(err, f.Close()))
	return sum.Sum(nil)
}

func (r *rig) allocated(file string) int64 {
	var stat unix.Stat_t
	r.NoError(unix.Stat(file, &stat))
	return stat.Blocks * 512
}

func (r *rig) fsck(spec *volume.Spec) {
	r.Helper()
	if spec.FSType == "xfs" {
		r.command("xfs_repair", "-n", "-f", r.file(spec))
	} else {
		r.command("e2fsck", "-fn", r.file(spec))
	}
}

func (r *rig) noLeftovers() {
	r.Helper()
	for _, dir := range []string{"tmp", "frozen"} {
		entries, _ := os.ReadDir(filepath.Join(r.dir, dir))
		assert.Empty(r.T, entries, dir)
	}
}

// use is a volume with one holder.
type use struct {
	r               *rig
	spec            *volume.Spec
	attachment      volume.Attachment
	staging, target string
}

func (r *rig) up(spec *volume.Spec) *use {
	r.Helper()
	attachment, err := r.p.Attach(r.ctx, volume.AttachRequest{Spec: spec})
	r.NoError(err)
	u := &use{r, spec, attachment, r.mkdir(), filepath.Join(r.mkdir(), "target")}
	u.mount()
	return u
}

func (u *use) mount() {
	r := u.r
	r.Helper()
	r.NoError(r.p.MountDevice(r.ctx, volume.MountDeviceRequest{Spec: u.spec, StagingPath: u.staging, Attachment: u.attachment}))
	r.NoError(r.p.SetUp(r.ctx, volume.SetUpRequest{Spec: u.spec, StagingPath: u.staging, TargetPath: u.target, Attachment: u.attachment}))
}

func (u *use) unmount() {
	r := u.r
	r.Helper()
	r.NoError(r.p.TearDown(r.ctx, volume.TearDownRequest{Spec: u.spec, TargetPath: u.target}))
	r.NoError(r.p.UnmountDevice(r.ctx, volume.UnmountDeviceRequest{Spec: u.spec, StagingPath: u.staging}))
}

func (u *use) down() {
	u.r.Helper()
	u.unmount()
	u.r.NoError(u.r.p.Detach(u.r.ctx, volume.DetachRequest{Spec: u.spec, Attachment: u.attachment}))
}

func (u *use) canary() string {
	if u.spec.Block {
		return u.target
	}
	return filepath.Join(u.target, "canary")
}

func (u *use) write(text string) *use {
	u.r.Helper()
	u.r.NoError(os.WriteFile(u.canary(), []byte(text), 0o600))
	return u
}

func (u *use) reads(text string) *use {
	u.r.Helper()
	data, err := os.ReadFile(u.canary())
	u.r.NoError(err)
	u.r.Equal(text, strings.TrimRight(string(data), "\x00"))
	return u
}

func (u *use) total() int64 {
	stats, err := u.r.p.Stats(u.r.ctx, volume.StatsRequest{Spec: u.spec, Path: u.target})
	u.r.NoError(err)
	return stats.Bytes.Total
}

func each(t *testing.T, kinds string, f func(r *rig, kind string)) {
	t.Parallel()
	for kind := range strings.FieldsSeq(kinds) {
		t.Run(kind, func(t *testing.T) { f(newRig(t), kind) })
	}
}
