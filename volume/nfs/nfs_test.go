package nfs_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/nfstest"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/nfs"
	"github.com/volkit/volkit/volume/volumetest"
)

func TestMain(m *testing.M) { mounttest.Main(m) }

func TestConformance(t *testing.T) {
	cfg := volumetest.Config{
		New: func(*testing.T, mounttest.Machine) volume.VolumePlugin { return nfs.New() },
		Spec: func(*testing.T, mounttest.Machine, volume.VolumePlugin) *volume.Spec {
			return nfs.Spec("files.invalid", "/"+rand.Text(), nfs.Options{MountOptions: []string{"nfsvers=4.1"}})
		},
	}
	t.Run("fake", func(t *testing.T) { volumetest.Run(t, cfg) })
	t.Run("kernel", func(t *testing.T) {
		nfstest.Install(t)
		cfg.Machine = mounttest.Kernel
		volumetest.Run(t, cfg)
	})
}

type node struct {
	*require.Assertions
	*nfs.Plugin
	ctx             context.Context
	staging, target string
}

func newNode(t *testing.T, m mounttest.Machine) node {
	n := node{require.New(t), nfs.New(), t.Context(), filepath.Join(m.Dir(), "staging"), filepath.Join(m.Dir(), "target")}
	n.NoError(n.Init(volume.VolumeHost{Mounter: m}))
	n.NoError(os.Mkdir(n.staging, 0o750))
	return n
}

func (n node) stage(spec *volume.Spec, label string) error {
	return n.MountDevice(n.ctx, volume.MountDeviceRequest{Spec: spec, StagingPath: n.staging, SELinuxLabel: label})
}

func (n node) setUp(spec *volume.Spec, target string) error {
	return n.SetUp(n.ctx, volume.SetUpRequest{Spec: spec, StagingPath: n.staging, TargetPath: target})
}

func TestTheHelperRunsOnceAndGetsTextAsText(t *testing.T) {
	helper, m := nfstest.Install(t), mounttest.Kernel(t)
	n := newNode(t, m)
	const path = "/a b,suid -o exec/$(x)"
	reader := nfs.Spec("2001:DB8:0::1", path+"/", nfs.Options{MountOptions: []string{"nfsvers=4.1", "hard"}, ReadOnly: true})
	writer := reader.Clone()
	writer.ReadOnly = false
	for target, spec := range map[string]*volume.Spec{n.target: reader, n.target + "2": writer} {
		n.NoError(n.stage(reader, "u:r:t:s0:c1,c2"))
		n.NoError(n.setUp(spec, target))
	}
	n.Equal([][]string{{"-t", "nfs", "-o", `nfsvers=4.1,hard,context="u:r:t:s0:c1,c2"`, "[2001:db8::1]:" + path, n.staging}}, helper.Calls())
	n.NoError(m.WriteFile(n.target+"2/f", nil))
	n.FileExists(n.target + "/f")
	n.ErrorIs(m.WriteFile(n.target+"/f", nil), syscall.EROFS)
}

func TestBadSpecsNeverReachTheHelper(t *testing.T) {
	helper := nfstest.Install(t)
	n := newNode(t, mounttest.Kernel(t))
	good := nfs.Spec("files.invalid", "/x", nfs.Options{})
	specs := []*volume.Spec{
		nil, {Driver: "other", Handle: good.Handle}, {Driver: nfs.Name, Handle: good.Handle, Block: true},
		{Driver: nfs.Name, Handle: good.Handle, FSType: "ext4"}, {Driver: nfs.Name, Handle: good.Handle, Attributes: map[string]string{"a": "hush"}},
	}
	for _, server := range []string{"", "-o", "a,suid", "a -o suid", "a\n", "a:2049", "a:/b", "[a]", "[::1", "fe80::1%a,suid", "/dev/x"} {
		specs = append(specs, nfs.Spec(server, "/x", nfs.Options{}))
	}
	for _, path := range []string{"", "x", "-o", "/a\nb", "/a\x00"} {
		specs = append(specs, nfs.Spec("files.invalid", path, nfs.Options{}))
	}
	for _, option := range []string{"hush,bg", "hush suid", "-hush", "a=hush,-o", `a="hush,suid,"`, `context="hush",rbind`, "hush\nsuid", "bg", "rbind"} {
		specs = append(specs, nfs.Spec("files.invalid", "/x", nfs.Options{MountOptions: []string{"hard", option}}))
	}
	for _, spec := range specs {
		err := n.stage(spec, "")
		n.ErrorIs(err, volume.ErrInvalid, "%+v", spec)
		n.False(volume.MayHaveHappened(err) || volume.Retryable(err))
		n.NotContains(err.Error(), "hush")
	}
	n.ErrorIs(n.stage(good, `a",suid,b="`), volume.ErrInvalid)
	n.Empty(helper.Calls())
}

func TestAMissingHelperNamesItsPackage(t *testing.T) {
	if path, err := exec.LookPath("/sbin/mount.nfs"); err == nil {
		t.Skip("this machine has " + path)
	}
	helper := nfstest.Install(t)
	n, spec := newNode(t, mounttest.Kernel(t)), nfs.Spec("files.invalid", "/x", nfs.Options{})
	n.staging += "/no/parent"
	n.NotContains(n.stage(spec, "").Error(), "nfs-common")
	n.staging = filepath.Dir(n.staging)
	helper.Remove()
	n.ErrorContains(n.stage(spec, ""), "mount.nfs is missing: install the package nfs-common")
}

func TestABareDirectoryNeverPassesForTheExport(t *testing.T) {
	m := mounttest.New(t)
	n, spec := newNode(t, m), nfs.Spec("files.invalid", "/x", nfs.Options{})
	n.ErrorIs(n.setUp(spec, n.target), volume.ErrConflict)
	n.NoDirExists(n.target)
	_, err := n.Stats(n.ctx, volume.StatsRequest{Spec: spec, Path: n.staging})
	n.ErrorIs(err, volume.ErrNotFound)

	n.NoError(n.stage(spec, ""))
	n.NoError(n.setUp(spec, n.target))
	n.NoError(m.WriteFile(filepath.Join(n.target, "f"), make([]byte, 100)))
	stats, err := n.Stats(n.ctx, volume.StatsRequest{Spec: spec, Path: n.target})
	n.NoError(err)
	n.EqualValues(100, stats.Bytes.Used)
	n.EqualValues(2, stats.Inodes.Used)
}

func TestOneExportHasOneHandle(t *testing.T) {
	for handle, want := range map[string]string{
		"Files.Example://a/./B/": "files.example:/a/B",
		"192.0.2.1:/":            "192.0.2.1:/",
		"2001:DB8:0::1:/a":       "[2001:db8::1]:/a",
		"2001:db8:::/a:/b":       "[2001:db8::]:/a:/b",
		"[fe80::01%Eth0]:/a":     "[fe80::1%Eth0]:/a",
	} {
		traits, err := nfs.New().Describe(&volume.Spec{Driver: nfs.Name, Handle: handle})
		require.NoError(t, err)
		require.Equal(t, volume.Traits{Handle: want, KeepOwnership: true}, traits)
	}
}

func TestCapabilities(t *testing.T) {
	table, err := volume.Capabilities(t.Context(), nfs.New())
	require.NoError(t, err)
	for _, f := range []capability.Feature{volume.ReadWriteMany.Feature(), volume.ReadOnlyMany.Feature(), capability.Stage, capability.Stats} {
		require.Equal(t, capability.Yes, table.Features[f].Verdict, f)
	}
	require.Equal(t, capability.No, table.Features[capability.Block].Verdict)
}

func ExampleSpec() {
	spec := nfs.Spec("2001:db8::1", "/media", nfs.Options{MountOptions: []string{"nfsvers=4.1"}, ReadOnly: true})
	spec.AccessMode = volume.ReadOnlyMany
	fmt.Println(spec.Driver, spec.Handle)
	// Output: volkit/nfs [2001:db8::1]:/media
}
