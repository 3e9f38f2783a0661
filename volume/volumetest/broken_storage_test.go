package volumetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/volkit/volkit/mount/mounttest"
	"github.com/volkit/volkit/volume"
)

// spoilt is the fake with every storage call, and the one flaw named.
type spoilt struct {
	full
	flaw, instance string
	deleted        map[string]bool
}

func (p spoilt) data(id string) string { return p.core.f.DataDir(id) }

func (p spoilt) Describe(*volume.Spec) (volume.Traits, error) { return volume.Traits{}, nil }

func (p spoilt) SetUp(ctx context.Context, req volume.SetUpRequest) error {
	req.Spec = req.Spec.Clone()
	req.Spec.Block = false // a flaw only when a device is asked for
	return p.full.SetUp(ctx, req)
}

func (p spoilt) CreateVolume(ctx context.Context, req volume.CreateVolumeRequest) (volume.Volume, error) {
	source := req.Source
	switch p.flaw {
	case "creates anew":
		req.Name = rand.Text()
	case "keeps names in memory":
		req.Name += p.instance
	case "has one volume":
		req.Name = "only"
	case "rounds down":
		req.Spec = req.Spec.Clone()
		req.Spec.Capacity--
	case "empties on a repeat":
		_ = os.RemoveAll(p.data("volume-" + req.Name))
	case "copies nothing":
		req.Source = volume.Source{}
	case "clones by alias":
		if source.Volume != "" {
			return volume.Volume{Handle: source.Volume}, nil
		}
	case "shrugs at a missing source":
		if p.deleted[source.Volume] {
			req.Source = volume.Source{}
		}
	case "creates regardless":
		ctx = context.WithoutCancel(ctx)
	}
	v, err := p.full.CreateVolume(ctx, req)
	if errors.Is(err, volume.ErrConflict) && p.flaw == "claims a size that it lacks" {
		return volume.Volume{Handle: "volume-" + req.Name}, nil
	}
	if err != nil && p.flaw == "quotes the secret" {
		err = fmt.Errorf("log in with %s: %w", req.Secret["password"], err)
	}
	return v, err
}

func (p spoilt) DeleteVolume(ctx context.Context, req volume.DeleteVolumeRequest) error {
	again := p.deleted[req.Spec.Handle]
	p.deleted[req.Spec.Handle] = true
	switch {
	case p.flaw == "deletes once" && again, p.flaw == "knows its handles" && req.Spec.Handle == unknownID:
		return volume.ErrNotFound
	case p.flaw == "deletes nothing":
		return nil
	}
	return p.full.DeleteVolume(ctx, req)
}

func (p spoilt) ListVolumes(ctx context.Context, req volume.ListVolumesRequest) ([]volume.Volume, error) {
	list, err := p.full.ListVolumes(ctx, req)
	if p.flaw == "lists one page" {
		list = list[:1]
	}
	return list, err
}

func (p spoilt) ExpandVolume(ctx context.Context, req volume.ExpandVolumeRequest) (volume.ExpandVolumeResult, error) {
	e, err := p.full.ExpandVolume(ctx, req)
	switch p.flaw {
	case "forgets the filesystem":
		e.NodeExpand = false
	case "shrinks":
		e.Size = req.Size
	case "grows too little":
		e.Size--
	case "grows by starting over":
		err = os.RemoveAll(p.data(req.Spec.Handle))
	}
	return e, err
}

func (p spoilt) NodeExpand(ctx context.Context, req volume.NodeExpandRequest) error {
	if p.flaw == "only claims online" {
		return volume.ErrConflict
	}
	return p.full.NodeExpand(ctx, req)
}

func (p spoilt) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	switch p.flaw {
	case "keeps snapshots in memory":
		req.Name += p.instance
	case "retakes snapshots":
		_ = p.full.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{ID: "snapshot-" + req.Name})
	case "logs the secret":
		p.core.f.host.Logger.Debug("logging in", zap.String("password", req.Secret["password"]))
	}
	return p.full.CreateSnapshot(ctx, req)
}

func (p spoilt) DeleteSnapshot(ctx context.Context, req volume.DeleteSnapshotRequest) error {
	if _, err := os.Stat(p.data(req.ID)); err != nil && p.flaw == "needs the snapshot" {
		return errors.New("no such snapshot")
	}
	return p.full.DeleteSnapshot(ctx, req)
}

func (p spoilt) ListSnapshots(ctx context.Context, req volume.ListSnapshotsRequest) ([]volume.Snapshot, error) {
	if p.flaw == "ignores the filter" {
		req.Volume = ""
	}
	return p.full.ListSnapshots(ctx, req)
}

func (p spoilt) Stats(ctx context.Context, req volume.StatsRequest) (volume.Stats, error) {
	switch p.flaw {
	case "swaps its figures":
		return volume.Stats{Bytes: volume.Amount{Total: 1, Used: 9}}, nil
	case "measures nothing":
		return volume.Stats{}, nil
	}
	return p.full.Stats(ctx, req)
}

func spoiltConfig(flaw string, m mounttest.Machine) Config {
	cfg := flawedConfig(flaw, m)
	cfg.New = func(*testing.T, mounttest.Machine) volume.VolumePlugin {
		f := NewFake(nil, FakeConfig{Name: "flawed", Attach: true, Stage: true, Create: true, Expand: true, Snapshot: true, Stats: true})
		return spoilt{f.plugin.(full), flaw, rand.Text(), map[string]bool{}}
	}
	cfg.Spec = func(*testing.T, mounttest.Machine, volume.VolumePlugin) *volume.Spec {
		return &volume.Spec{Driver: "flawed", Handle: rand.Text(), Block: flaw == "gives a directory"}
	}
	return cfg
}

func TestChecksDeleteWhatTheyCreate(t *testing.T) {
	run := func(flaw, check string) string {
		m := mounttest.New(t)
		text := report(t, check, spoiltConfig(flaw, m))
		left, err := filepath.Glob(filepath.Join(hostOn(m, nil).Dir, "*.json"))
		require.NoError(t, err)
		require.Empty(t, left, check)
		return text
	}
	for _, c := range slices.Concat(checks, storageChecks) {
		require.Empty(t, run("", c.name), c.name)
	}
	require.NotEmpty(t, run("retakes snapshots", "Restore"), "a check that fails with volumes mounted")
}
