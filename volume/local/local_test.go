package local_test

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/local"
	"github.com/volkit/volkit/volume/volumetest"
)

const deviceSize = 4 << 20

func TestMain(m *testing.M) { mounttest.Main(m) }

func ExampleSpec() {
	spec := local.Spec("/dev/disk/by-id/nvme-data/", local.Options{FSType: "xfs"})
	traits, err := local.New().Describe(spec)
	if err != nil {
		fmt.Println(err)
	}
	fmt.Println(spec.Driver, traits.Handle, spec.FSType)
	// Output: volkit/local /dev/disk/by-id/nvme-data xfs
}

func newDevice(t *testing.T, m mounttest.Machine, readOnly bool) string {
	device, err := m.NewDevice(deviceSize, readOnly)
	if errors.Is(err, errors.ErrUnsupported) {
		mounttest.Skip(t, err.Error())
	}
	require.NoError(t, err)
	return device
}

func format(t *testing.T, m mounttest.Machine, device string) {
	disks, err := mount.AsDisks(m)
	require.NoError(t, err)
	if err := disks.CanFormat("ext4"); err != nil {
		mounttest.Skip(t, err.Error())
	}
	require.NoError(t, disks.Format(t.Context(), mount.FormatRequest{Device: device, FSType: "ext4"}))
}

func TestConformance(t *testing.T) {
	type maker = func(*testing.T, mounttest.Machine, volume.VolumePlugin) *volume.Spec
	directory := func(t *testing.T, m mounttest.Machine, _ volume.VolumePlugin) *volume.Spec {
		dir, err := os.MkdirTemp(m.Dir(), "")
		require.NoError(t, err)
		return local.Spec(dir, local.Options{})
	}
	device := func(t *testing.T, m mounttest.Machine, _ volume.VolumePlugin) *volume.Spec {
		device := newDevice(t, m, false)
		format(t, m, device) // a first holder that is read-only would not
		return local.Spec(device, local.Options{})
	}
	readOnly := func(t *testing.T, m mounttest.Machine, _ volume.VolumePlugin) *volume.Spec {
		return local.Spec(newDevice(t, m, true), local.Options{Block: true, ReadOnly: true})
	}
	writable := func(t *testing.T, m mounttest.Machine, _ volume.VolumePlugin) *volume.Spec {
		return local.Spec(newDevice(t, m, false), local.Options{Block: true})
	}
	run := func(name string, spec maker, machine func(testing.TB) mounttest.Machine) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			volumetest.Run(t, volumetest.Config{
				New:  func(*testing.T, mounttest.Machine) volume.VolumePlugin { return local.New() },
				Spec: spec, Machine: machine,
				Missing: func(t *testing.T, m mounttest.Machine, p volume.VolumePlugin) *volume.Spec {
					missing := spec(t, m, p)
					missing.Handle = filepath.Join(m.Dir(), "missing")
					return missing
				},
			})
		})
	}
	run("directory/fake", directory, nil)
	run("directory/kernel", directory, mounttest.Kernel)
	run("device/kernel", device, mounttest.Kernel)
	run("block/kernel", writable, mounttest.Kernel)
	run("read-only block/kernel", readOnly, mounttest.Kernel)
}

type rig struct {
	*require.Assertions
	ctx             context.Context
	m               mounttest.Machine
	p               *local.Plugin
	staging, target string
}

func newRig(t *testing.T, m mounttest.Machine) *rig {
	r := &rig{require.New(t), t.Context(), m, local.New(), filepath.Join(m.Dir(), "staging"), filepath.Join(m.Dir(), "target")}
	r.NoError(r.p.Init(volume.VolumeHost{Mounter: m}))
	r.NoError(os.Mkdir(r.staging, 0o750))
	return r
}

func (r *rig) stage(spec *volume.Spec) error {
	return r.p.MountDevice(r.ctx, volume.MountDeviceRequest{Spec: spec, StagingPath: r.staging})
}

func (r *rig) setUp(spec *volume.Spec, readOnly bool) error {
	return r.p.SetUp(r.ctx, volume.SetUpRequest{Spec: spec, StagingPath: r.staging, TargetPath: r.target, ReadOnly: readOnly})
}

func (r *rig) hash(device string) []byte {
	f, err := os.Open(device)
	r.NoError(err)
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	r.NoError(errors.Join(err, f.Close()))
	return sum.Sum(nil)
}

func TestABlankDeviceIsFormattedOnce(t *testing.T) {
	for asked, want := range map[string]string{"": "ext4", "ext3": "ext3"} {
		r := newRig(t, mounttest.Kernel(t))
		device, link := newDevice(t, r.m, false), filepath.Join(r.m.Dir(), "by-id")
		r.NoError(os.Symlink(device, link))
		spec := local.Spec(link+"/", local.Options{FSType: asked, MountOptions: []string{"noexec"}})
		traits, err := r.p.Describe(spec)
		r.NoError(err)
		r.Equal(volume.Traits{Handle: link, HostPath: link}, traits)
		traits, err = r.p.Describe(local.Spec(device, local.Options{}))
		r.NoError(err)
		r.True(traits.SELinuxMount)
		r.NoError(r.stage(spec))
		r.NoError(r.m.WriteFile(r.staging+"/canary", nil))
		r.NoError(r.m.Reboot())

		spec.FSType = ""
		r.NoError(r.stage(spec))
		r.NoError(r.setUp(spec, false))
		r.FileExists(r.target + "/canary")
		entries, err := r.m.List(r.ctx, r.target)
		r.NoError(err)
		r.Equal(want, entries[0].FSType)
		r.Contains(entries[0].Options, "noexec")
		stats, err := r.p.Stats(r.ctx, volume.StatsRequest{Spec: spec, Path: r.target})
		r.NoError(err)
		r.InDelta(deviceSize*3/4, stats.Bytes.Total, deviceSize/4)
		r.Positive(stats.Inodes.Used)
	}
}

func TestOnlyABlankWritableDeviceIsFormatted(t *testing.T) {
	type request = volume.MountDeviceRequest
	standIn := func(t *testing.T, name, script string) {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o755))
		t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	}
	for name, c := range map[string]struct {
		prepare func(t *testing.T, r *rig, device string, req *request)
		want    string
	}{
		"damaged superblock": {func(t *testing.T, r *rig, device string, _ *request) {
			format(t, r.m, device)
			r.NoError(r.m.WriteFile(device, make([]byte, 4096)))
		}, "unrecognised data"},
		"partition table": {func(_ *testing.T, r *rig, device string, _ *request) {
			r.NoError(r.m.WriteFile(device, []byte{450: 0x83, 455: 8, 459: 8, 510: 0x55, 511: 0xaa}))
		}, "dos partition table"},
		"another filesystem": {func(t *testing.T, r *rig, device string, req *request) {
			format(t, r.m, device)
			req.Spec.FSType = "xfs"
		}, `type ext4, not "xfs"`},
		"random bytes": {func(_ *testing.T, r *rig, device string, _ *request) {
			r.NoError(r.m.WriteFile(device, append(make([]byte, 3<<20), rand.Text()...)))
		}, "unrecognised data"},
		"failing probe": {func(t *testing.T, r *rig, device string, _ *request) {
			format(t, r.m, device)
			standIn(t, "blkid", "echo broken; exit 2")
		}, "broken"},
		"interrupted format": {func(t *testing.T, r *rig, _ string, req *request) {
			standIn(t, "mkfs.ext4", "echo $$ >/proc/self/fd/3; exit 1")
			r.ErrorContains(r.p.MountDevice(r.ctx, *req), "mkfs.ext4")
		}, "fill it with zeros"},
		"unknown type":   {func(_ *testing.T, _ *rig, _ string, req *request) { req.Spec.FSType = "-V" }, "not ext4"},
		"read-only spec": {func(_ *testing.T, _ *rig, _ string, req *request) { req.Spec.ReadOnly = true }, "is blank"},
		"ReadOnlyMany":   {func(_ *testing.T, _ *rig, _ string, req *request) { req.Spec.AccessMode = volume.ReadOnlyMany }, "is blank"},
		"ro option":      {func(_ *testing.T, _ *rig, _ string, req *request) { req.Spec.MountOptions = []string{"ro"} }, "is blank"},
		"NoFormat":       {func(_ *testing.T, _ *rig, _ string, req *request) { req.NoFormat = true }, "is blank"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mounttest.Kernel(t))
			device := newDevice(t, r.m, false)
			req := request{Spec: local.Spec(device, local.Options{}), StagingPath: r.staging}
			c.prepare(t, r, device, &req)
			before := r.hash(device)
			err := r.p.MountDevice(r.ctx, req)
			r.ErrorContains(err, c.want)
			r.False(volume.MayHaveHappened(err))
			r.Equal(before, r.hash(device))
			r.ErrorIs(r.setUp(req.Spec, false), volume.ErrConflict, "the bare staging directory is not handed out")
		})
	}
}

func TestARawDeviceIsWritableOrRefused(t *testing.T) {
	mounttest.Each(t, func(t *testing.T, m mounttest.Machine) {
		r := newRig(t, m)
		spec := local.Spec(newDevice(t, m, false), local.Options{Block: true})
		r.NoError(r.stage(spec))
		r.ErrorIs(r.setUp(spec, true), volume.ErrInvalid)
		r.NoFileExists(r.target)
		r.NoError(r.setUp(spec, false))
		r.NoError(m.WriteFile(r.target, []byte("canary")))
		stats, err := r.p.Stats(r.ctx, volume.StatsRequest{Spec: spec, Path: r.target})
		r.NoError(err)
		r.EqualValues(deviceSize, stats.Bytes.Total)
		r.NoError(r.p.TearDown(r.ctx, volume.TearDownRequest{Spec: spec, TargetPath: r.target}))
		data, err := m.ReadFile(spec.Handle)
		r.NoError(err)
		r.Equal("canary", string(data[:6]))
	})
}

func TestBadSpecsAreRefused(t *testing.T) {
	r := newRig(t, mounttest.New(t))
	dir, file := filepath.Join(r.m.Dir(), "dir"), filepath.Join(r.m.Dir(), "file")
	r.NoError(errors.Join(os.Mkdir(dir, 0o750), os.WriteFile(file, nil, 0o600)))
	for i, spec := range []*volume.Spec{
		nil,
		local.Spec("relative", local.Options{}),
		local.Spec(file, local.Options{}),
		local.Spec(r.staging, local.Options{}),
		local.Spec(dir, local.Options{MountOptions: []string{"noexec"}}),
		{Driver: local.Name, Handle: dir, Attributes: map[string]string{"a": "b"}},
	} {
		r.ErrorIs(r.stage(spec), volume.ErrInvalid, i)
	}
	r.ErrorIs(r.setUp(local.Spec(dir, local.Options{Block: true}), false), volume.ErrInvalid)
	r.ErrorIs(r.stage(local.Spec(dir+"2", local.Options{})), volume.ErrNotFound)
	r.NoDirExists(dir + "2")
	_, err := r.p.Stats(r.ctx, volume.StatsRequest{Spec: local.Spec(dir, local.Options{}), Path: r.staging})
	r.ErrorIs(err, volume.ErrNotFound)
}
