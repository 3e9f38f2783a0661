package volumetest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// binder binds directories that others make. It is sound but for the one flaw named, as are those below.
type binder struct {
	flaw string
	host volume.VolumeHost
}

func (p *binder) Init(host volume.VolumeHost) error {
	p.host = host
	return os.MkdirAll(host.Dir, 0o750)
}

func (*binder) GetPluginName() string             { return "flawed" }
func (*binder) CanSupport(spec *volume.Spec) bool { return spec.Driver == "flawed" }
func (p *binder) dir(id string) string            { return filepath.Join(p.host.Dir, id) }

func (p *binder) exists(id string) bool {
	_, err := os.Stat(p.dir(id))
	return err == nil
}

func (p *binder) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if len(req.MountOptions()) > 0 && p.flaw != "binds without its options" {
		return volume.Refuse(volume.ErrInvalid)
	}
	if !p.exists(req.Spec.Handle) {
		switch p.flaw {
		case "mounts a missing volume as an empty one":
			_ = os.Mkdir(p.dir(req.Spec.Handle), 0o750)
		case "makes the volume that it finds missing":
			return errors.Join(volume.ErrNotFound, os.Mkdir(p.dir(req.Spec.Handle), 0o750))
		case "falls back on memory":
			return mount.EnsureMount(ctx, p.host.Mounter, mount.MountRequest{Source: "tmpfs", FSType: "tmpfs", Target: req.TargetPath})
		default:
			return volume.Refuse(volume.ErrNotFound)
		}
	}
	return mount.EnsureBind(ctx, p.host.Mounter, mount.BindRequest{Source: p.dir(req.Spec.Handle), Target: req.TargetPath, ReadOnly: req.IsReadOnly()})
}

func (p *binder) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	return mount.Clear(ctx, p.host.Mounter, req.TargetPath)
}

func binderConfig(flaw string, m mounttest.Machine) Config {
	cfg := flawedConfig(flaw, m)
	cfg.New = func(*testing.T, mounttest.Machine) volume.VolumePlugin { return &binder{flaw: flaw} }
	cfg.Spec = func(t *testing.T, _ mounttest.Machine, p volume.VolumePlugin) *volume.Spec {
		handle := rand.Text()
		require.NoError(t, os.Mkdir(p.(*binder).dir(handle), 0o750))
		return &volume.Spec{Driver: "flawed", Handle: handle}
	}
	return cfg
}

// shelf also creates, clones, snapshots and restores its directories.
type shelf struct{ binder }

func (*shelf) Capabilities(context.Context) (*capability.Provisioner, error) {
	return &capability.Provisioner{Name: "flawed", Features: map[capability.Feature]capability.Answer{
		capability.Clone: {Verdict: capability.Yes, Reason: "it copies the directory"},
	}}, nil
}

func (p *shelf) load(id string) (v volume.Volume, found bool) {
	data, err := os.ReadFile(p.dir(id) + ".json")
	found = err == nil && json.Unmarshal(data, &v) == nil
	return v, found
}

func (p *shelf) store(v volume.Volume) error {
	data, err := json.Marshal(v)
	err = errors.Join(err, os.MkdirAll(p.dir(v.Handle), 0o750), os.WriteFile(p.dir(v.Handle)+".json", data, 0o600))
	if source := cmp.Or(v.Source.Volume, v.Source.Snapshot); source != "" && p.exists(source) {
		err = errors.Join(err, os.CopyFS(p.dir(v.Handle), os.DirFS(p.dir(source))))
	}
	return err
}

func (p *shelf) remove(ctx context.Context, id string) error {
	return errors.Join(ctx.Err(), os.RemoveAll(p.dir(id)), os.RemoveAll(p.dir(id)+".json"))
}

func (p *shelf) CreateVolume(ctx context.Context, req volume.CreateVolumeRequest) (volume.Volume, error) {
	if err := ctx.Err(); err != nil {
		return volume.Volume{}, err
	}
	if p.flaw == "never clones" { // no flaw, unless it claims to
		req.Source = volume.Source{}
	}
	want := volume.Volume{Handle: req.Name, Size: req.Spec.Capacity, Source: req.Source}
	if have, found := p.load(req.Name); found {
		return p.createAgain(have, want)
	}
	if source := cmp.Or(req.Source.Volume, req.Source.Snapshot); source != "" && !p.exists(source) {
		switch {
		case p.flaw == "accepts a missing source":
		case p.flaw == "accepts a missing snapshot" && req.Source.Snapshot != "":
		case p.flaw == "checks only a source's spelling" && source != unknownID:
		case p.flaw == "keeps a failed copy":
			return volume.Volume{}, errors.Join(volume.ErrNotFound, p.store(want))
		default:
			return volume.Volume{}, volume.Refuse(volume.ErrNotFound)
		}
	}
	return want, p.store(want)
}

func (p *shelf) createAgain(have, want volume.Volume) (volume.Volume, error) {
	sameSource := have.Source == want.Source
	switch p.flaw {
	case "accepts a name with another source":
		sameSource = true
	case "compares only the kind of source":
		sameSource = (have.Source.Volume == "") == (want.Source.Volume == "")
	case "gives a copy for an empty volume":
		sameSource = sameSource || want.Source == volume.Source{}
	case "answers with the old, smaller size":
		return have, nil
	case "echoes the size asked for":
		return want, nil
	case "has no sizes": // no flaw
		want.Size = 0
		have.Size = 0
	case "grows on a repeat": // no flaw
		if sameSource && have.Size < want.Size {
			return want, p.store(want)
		}
	}
	if !sameSource || have.Size < want.Size {
		return volume.Volume{}, volume.Refuse(volume.ErrConflict)
	}
	return have, nil
}

func (p *shelf) DeleteVolume(ctx context.Context, req volume.DeleteVolumeRequest) error {
	return p.remove(ctx, req.Spec.Handle)
}

func (p *shelf) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	snapshot := volume.Snapshot{ID: req.Name, Volume: req.Spec.Handle, Ready: true}
	source := volume.Source{Volume: req.Spec.Handle}
	have, found := p.load(req.Name)
	switch {
	case ctx.Err() != nil:
		return volume.Snapshot{}, ctx.Err()
	case found && have.Source != source && p.flaw != "hands out another volume's snapshot":
		return volume.Snapshot{}, volume.Refuse(volume.ErrConflict)
	case found:
		return snapshot, nil
	case !p.exists(req.Spec.Handle) && p.flaw != "snapshots a missing volume":
		return volume.Snapshot{}, volume.Refuse(volume.ErrNotFound)
	}
	return snapshot, p.store(volume.Volume{Handle: req.Name, Source: source})
}

func (p *shelf) DeleteSnapshot(ctx context.Context, req volume.DeleteSnapshotRequest) error {
	return p.remove(ctx, req.ID)
}

func shelfConfig(flaw string, m mounttest.Machine) Config {
	cfg := flawedConfig(flaw, m)
	cfg.New = func(*testing.T, mounttest.Machine) volume.VolumePlugin { return &shelf{binder{flaw: flaw}} }
	cfg.Spec = func(t *testing.T, _ mounttest.Machine, p volume.VolumePlugin) *volume.Spec {
		spec := &volume.Spec{Driver: "flawed"}
		made, err := p.(volume.Provisioner).CreateVolume(t.Context(), volume.CreateVolumeRequest{Name: rand.Text(), Spec: spec})
		require.NoError(t, err)
		spec.Handle = made.Handle
		return spec
	}
	return cfg
}

// scratch gives each holder a tmpfs.
type scratch struct{ binder }

func (*scratch) Describe(*volume.Spec) (volume.Traits, error) {
	return volume.Traits{Ephemeral: true}, nil
}

func (p *scratch) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	options := req.MountOptions()
	switch {
	case p.flaw == "drops mount options", p.flaw == "drops mount options when read-only" && req.IsReadOnly():
		options = nil
	case p.flaw == "keeps only the first mount option":
		options = options[:min(1, len(options))]
	}
	options = append([]string{"nosuid", "nodev"}, options...)
	if req.IsReadOnly() {
		options = append(options, "ro")
	}
	return mount.EnsureMount(ctx, p.host.Mounter, mount.MountRequest{Source: "tmpfs", FSType: "tmpfs", Target: req.TargetPath, Options: options})
}

func scratchConfig(flaw string, m mounttest.Machine) Config {
	cfg := flawedConfig(flaw, m)
	cfg.New = func(*testing.T, mounttest.Machine) volume.VolumePlugin { return &scratch{binder{flaw: flaw}} }
	return cfg
}
