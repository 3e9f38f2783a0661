package volumetest_test

import (
	"context"
	"crypto/rand"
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
	"github.com/volkit/volkit/volume/volumetest"
)

var (
	mixes      = []volumetest.FakeConfig{{}, {Attach: true}, {Stage: true}, {Attach: true, Stage: true}}
	everything = volumetest.FakeConfig{Attach: true, Stage: true, Create: true, Expand: true, Snapshot: true, Stats: true}
	errBoom    = errors.New("boom")
)

func TestFakeConforms(t *testing.T) {
	for _, mix := range []volumetest.FakeConfig{{}, {Attach: true, Create: true}, {Stage: true, Expand: true, Snapshot: true}, everything} {
		cfg := volumetest.Config{
			New: func(t *testing.T, _ mounttest.Machine) volume.VolumePlugin {
				return volumetest.NewFake(t, mix).Plugin()
			},
			Spec: func(_ *testing.T, _ mounttest.Machine, p volume.VolumePlugin) *volume.Spec {
				return &volume.Spec{Driver: p.GetPluginName(), Handle: rand.Text()}
			},
		}
		name := fmt.Sprintf("attach=%t,stage=%t,create=%t,expand=%t", mix.Attach, mix.Stage, mix.Create, mix.Expand)
		t.Run(name+"/fake", func(t *testing.T) { volumetest.Run(t, cfg) })
		cfg.Machine = mounttest.Kernel
		t.Run(name+"/kernel", func(t *testing.T) { volumetest.Run(t, cfg) })
	}
}

func TestSuiteTakesVolumesThatAreReadOnlyByNature(t *testing.T) {
	volumetest.Run(t, volumetest.Config{
		New: func(t *testing.T, _ mounttest.Machine) volume.VolumePlugin {
			return volumetest.NewFake(t, mixes[0]).Plugin()
		},
		Spec: func(_ *testing.T, _ mounttest.Machine, p volume.VolumePlugin) *volume.Spec {
			return &volume.Spec{Driver: p.GetPluginName(), Handle: rand.Text(), ReadOnly: true}
		},
	})
}

func TestFakeHasOnlyTheStepsAskedFor(t *testing.T) {
	for _, mix := range mixes {
		p := volumetest.NewFake(t, mix).Plugin()
		_, attaches := p.(volume.Attachable)
		_, stages := p.(volume.DeviceMountable)
		require.Equal(t, mix, volumetest.FakeConfig{Attach: attaches, Stage: stages})
	}
	f := volumetest.NewFake(t, mixes[0])
	for _, method := range []string{"Attach", "Setup", "Init", "Close"} {
		require.Panics(t, func() { f.FailBefore(method, errBoom) }, method)
	}
	require.ErrorIs(t, f.Plugin().Init(volume.VolumeHost{}), volume.ErrInvalid)
}

// caller takes one volume of a fake with every step through them by hand.
type caller struct {
	*volumetest.Fake
	*require.Assertions
	ctx             context.Context
	host            volume.VolumeHost
	m               *mounttest.Fake
	attachment      volume.Attachment
	staging, target string
}

func newCaller(t *testing.T) *caller {
	c := &caller{Fake: volumetest.NewFake(nil, mixes[3]), Assertions: require.New(t), ctx: t.Context(), host: volumetest.NewHost(t)}
	c.m = c.host.Mounter.(*mounttest.Fake)
	c.staging, c.target = filepath.Join(c.m.Dir(), "staging"), filepath.Join(c.m.Dir(), "target")
	c.NoError(os.Mkdir(c.staging, 0o750))
	c.NoError(c.Plugin().Init(c.host))
	return c
}

func (c *caller) call(method string) error {
	p, spec := c.Plugin(), c.Spec("data")
	switch method {
	case "Attach":
		a, err := p.(volume.Attachable).Attach(c.ctx, volume.AttachRequest{Spec: spec})
		if err == nil {
			c.attachment = a
		}
		return err
	case "MountDevice":
		return p.(volume.DeviceMountable).MountDevice(c.ctx, volume.MountDeviceRequest{Spec: spec, StagingPath: c.staging, Attachment: c.attachment})
	case "SetUp":
		return p.SetUp(c.ctx, volume.SetUpRequest{Spec: spec, TargetPath: c.target, StagingPath: c.staging, Attachment: c.attachment})
	case "TearDown":
		return p.TearDown(c.ctx, volume.TearDownRequest{Spec: spec, TargetPath: c.target})
	case "UnmountDevice":
		return p.(volume.DeviceMountable).UnmountDevice(c.ctx, volume.UnmountDeviceRequest{Spec: spec, StagingPath: c.staging})
	}
	return p.(volume.Attachable).Detach(c.ctx, volume.DetachRequest{Spec: spec, Attachment: c.attachment})
}

func (c *caller) do(methods ...string) {
	for _, method := range methods {
		c.NoError(c.call(method), method)
	}
}

func (c *caller) up() { c.do("Attach", "MountDevice", "SetUp") }

func (c *caller) fails(script func(string, error), method string) {
	script(method, errBoom)
	c.ErrorIs(c.call(method), errBoom)
}

func (c *caller) at(path string) mount.Info {
	info, err := c.m.Inspect(c.ctx, path)
	c.NoError(err)
	return info
}

func TestFakeReportsBreaches(t *testing.T) {
	for name, tc := range map[string]struct {
		before       func(*caller)
		method, want string
	}{
		"no Init":             {func(c *caller) { c.Fake = volumetest.NewFake(nil, mixes[3]) }, "Attach", "call Init first"},
		"never attached":      {func(*caller) {}, "MountDevice", "Attach must succeed first"},
		"detached":            {func(c *caller) { c.do("Attach", "Detach") }, "MountDevice", "Attach must succeed first"},
		"attachment lost":     {func(c *caller) { c.do("Attach"); c.attachment = volume.Attachment{} }, "MountDevice", "pass on the Attachment"},
		"never staged":        {func(c *caller) { c.do("Attach") }, "SetUp", "MountDevice must succeed first"},
		"staging in doubt":    {func(c *caller) { c.do("Attach"); c.fails(c.FailAfter, "MountDevice") }, "SetUp", "MountDevice must succeed first"},
		"unstaging in doubt":  {func(c *caller) { c.do("Attach", "MountDevice"); c.fails(c.FailBefore, "UnmountDevice") }, "SetUp", "MountDevice must succeed first"},
		"staged twice":        {func(c *caller) { c.up(); c.staging = c.m.Dir() }, "MountDevice", "UnmountDevice must succeed first"},
		"unstaged too early":  {(*caller).up, "UnmountDevice", "TearDown must succeed first"},
		"detached too early":  {func(c *caller) { c.do("Attach", "MountDevice") }, "Detach", "UnmountDevice must succeed first"},
		"no parent directory": {func(c *caller) { c.up(); c.target = filepath.Join(c.m.Dir(), "a", "b") }, "SetUp", "must make the directory"},
		"relative path":       {func(c *caller) { c.target = "target" }, "TearDown", "must be absolute"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCaller(t)
			tc.before(c)
			c.NoError(c.Err())
			c.ErrorIs(c.call(tc.method), volume.ErrInvalid)
			c.ErrorContains(c.Err(), tc.want)
		})
	}
}

func TestFakeAllowsWhatIsLegal(t *testing.T) {
	for name, f := range map[string]func(*caller){
		"inverses alone": func(*caller) {},
		"failed repeat": func(c *caller) {
			c.up()
			c.fails(c.FailBefore, "Attach")
			c.fails(c.FailBefore, "MountDevice")
			c.do("SetUp")
		},
		"reboot":      func(c *caller) { c.up(); c.NoError(c.m.Reboot()); c.do("MountDevice", "SetUp") },
		"mounts gone": func(c *caller) { c.up(); c.NoError(c.m.Reboot()); c.do("Detach") },
		"staging lost": func(c *caller) {
			c.do("Attach", "MountDevice")
			c.NoError(mount.UnmountAll(c.ctx, c.m, c.staging))
			c.ErrorIs(c.call("SetUp"), volume.ErrConflict)
			c.do("MountDevice", "SetUp")
		},
		"attached elsewhere": func(c *caller) { c.attachment.DevicePath = "/dev/given"; c.do("MountDevice", "SetUp") },
		"Init after Close": func(c *caller) {
			c.do("Attach", "MountDevice")
			c.NoError(c.Plugin().(io.Closer).Close())
			c.ErrorIs(c.call("SetUp"), volume.ErrUnavailable)
			c.NoError(c.Plugin().Init(c.host))
			c.do("SetUp")
			c.NoError(c.m.WriteFile(filepath.Join(c.target, "f"), nil))
			c.FileExists(filepath.Join(c.DataDir("data"), "f"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCaller(t)
			f(c)
			c.do("TearDown", "UnmountDevice", "Detach")
			c.NoError(c.Err())
		})
	}
}

func TestFailuresQueueAndStopWhereTheySay(t *testing.T) {
	c := newCaller(t)
	c.do("Attach", "MountDevice")
	c.FailBefore("SetUp", errBoom)
	c.FailHalfway("SetUp", errBoom)
	c.FailAfter("SetUp", errBoom)
	for _, want := range []mount.Info{{}, {Kind: mount.Directory}, {Kind: mount.Directory, Mounted: true}} {
		c.ErrorIs(c.call("SetUp"), errBoom)
		got := c.at(c.target)
		c.Equal(want, mount.Info{Kind: got.Kind, Mounted: got.Mounted})
	}
	c.fails(c.FailHalfway, "TearDown")
	c.False(c.at(c.target).Mounted)
	c.DirExists(c.target)
	c.Equal(3, c.Count("SetUp"))
	c.Equal(volumetest.Call{
		Method: "TearDown", Handle: "data", Path: c.target, Err: errBoom,
		Request: volume.TearDownRequest{Spec: c.Spec("data"), TargetPath: c.target},
	}, c.Calls()[5])

	remove := c.Intercept(func(context.Context, volumetest.Call, func() error) error { return nil })
	c.do("SetUp")
	c.False(c.at(c.target).Mounted)
	remove()
	c.do("SetUp")
	c.True(c.at(c.target).Mounted)
}

func TestHeldCallKeepsItsVolumeAndActsLate(t *testing.T) {
	c := newCaller(t)
	c.do("Attach", "MountDevice")
	gate, first, answer := c.Hold("SetUp"), *c, make(chan error)
	var giveUp func()
	first.ctx, giveUp = context.WithCancel(c.ctx)
	go func() { answer <- first.call("SetUp") }()
	<-gate.Arrived()
	c.NoError(c.Plugin().TearDown(c.ctx, volume.TearDownRequest{Spec: c.Spec("other"), TargetPath: c.target + "2"}))
	c.ErrorIs(c.call("TearDown"), volume.ErrInvalid)
	breach := c.Err()
	c.ErrorContains(breach, "SetUp is still running")
	giveUp()
	c.ErrorIs(c.call("TearDown"), volume.ErrPending)
	c.Equal(breach, c.Err())
	gate.Release()
	<-gate.Done()
	c.NoError(<-answer)
	c.True(c.at(c.target).Mounted)

	gate = c.Hold("TearDown")
	go func() { answer <- c.call("TearDown") }()
	<-gate.Arrived()
	c.NoError(c.Plugin().(io.Closer).Close())
	c.ErrorIs(<-answer, volume.ErrUnavailable)
	c.True(c.at(c.target).Mounted)
}

type spy struct {
	testing.TB
	errors string
}

func (s *spy) Errorf(format string, args ...any) { s.errors += fmt.Sprintf(format, args...) }

func TestBreachFailsTheTest(t *testing.T) {
	var s spy
	t.Run("careless", func(t *testing.T) {
		s.TB = t
		c := newCaller(t)
		c.Fake = volumetest.NewFake(&s, mixes[3])
		c.Error(c.call("SetUp"))
	})
	require.Contains(t, s.errors, `SetUp of "data": call Init first`)
}

func TestFakeScriptsAndJudgesStorageCalls(t *testing.T) {
	c := newCaller(t)
	c.Fake = volumetest.NewFake(nil, volumetest.FakeConfig{Attach: true, Stage: true, Create: true})
	c.NoError(c.Plugin().Init(c.host))
	p, req := c.Plugin().(volume.Provisioner), volume.CreateVolumeRequest{Name: "a", Spec: c.Spec("")}
	c.FailAfter("CreateVolume", errBoom)
	lost, err := p.CreateVolume(c.ctx, req)
	c.ErrorIs(err, errBoom)
	c.Zero(lost)
	c.Equal([]volumetest.Call{{Method: "CreateVolume", Handle: "volume-a", Request: req, Err: errBoom}}, c.Calls())
	list, err := p.(volume.VolumeLister).ListVolumes(c.ctx, volume.ListVolumesRequest{})
	c.NoError(err)
	c.Equal([]volume.Volume{{Handle: "volume-a"}}, list)

	c.up()
	c.NoError(c.Err())
	for _, inverse := range []string{"TearDown", "UnmountDevice", "Detach"} {
		c.ErrorContains(p.DeleteVolume(c.ctx, volume.DeleteVolumeRequest{Spec: c.Spec("data")}), inverse+" must succeed first")
		c.do(inverse)
	}
	c.NoError(p.DeleteVolume(c.ctx, volume.DeleteVolumeRequest{Spec: c.Spec("data")}))
	_, err = p.(volume.Expandable).ExpandVolume(c.ctx, volume.ExpandVolumeRequest{Spec: c.Spec("data"), Size: 1})
	c.ErrorIs(err, volume.ErrInvalid)
	c.ErrorContains(c.Err(), "answers no to expand")
}
