package volumetest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// provisioner has every storage call. Like the CSI adapter, it says through Capabilities which may be made.
type provisioner struct {
	f      *Fake
	report *capability.Provisioner
}

func newProvisioner(f *Fake) provisioner {
	c, report := f.cfg, &capability.Provisioner{Name: f.cfg.Name, Features: map[capability.Feature]capability.Answer{}}
	for feature, has := range map[capability.Feature]bool{
		capability.Attach: c.Attach, capability.Stage: c.Stage, capability.Block: false, capability.Stats: c.Stats,
		capability.Create: c.Create, capability.Clone: c.Create, capability.List: c.Create,
		capability.Expand: c.Expand, capability.ExpandOnline: c.Expand,
		capability.Snapshot: c.Snapshot, capability.SnapshotList: c.Snapshot, capability.Restore: c.Snapshot && c.Create,
	} {
		report.Features[feature] = capability.Answer{Verdict: capability.No, Reason: fmt.Sprintf("the FakeConfig of %q does not give it %s", c.Name, feature)}
		if has {
			report.Features[feature] = capability.Answer{Verdict: capability.Yes, Reason: fmt.Sprintf("the FakeConfig of %q gives it %s", c.Name, feature)}
		}
	}
	return provisioner{f, report}
}

func (p provisioner) Capabilities(context.Context) (*capability.Provisioner, error) {
	return p.report, nil
}

// serve adds the duty to ask for a feature before using it.
func (p provisioner) serve(ctx context.Context, feature capability.Feature, call Call, spec *volume.Spec, judge func(*flight) string, act func(*flight) error) error {
	return p.f.serve(ctx, call, spec, work{act: act, judge: func(fl *flight) string {
		if p.report.Features[feature].Verdict == capability.No {
			return fmt.Sprintf("the plugin answers no to %s: ask volume.Capabilities first", feature)
		} else if judge == nil {
			return ""
		}
		return judge(fl)
	}})
}

// record is a volume or a snapshot. It lies beside the data, for a new Fake to find.
type record struct {
	Volume   volume.Volume
	Snapshot volume.Snapshot
	// NodeSize lags behind the volume's size until NodeExpand.
	NodeSize int64
}

func (fl *flight) recordPath(id string) string { return dataDir(fl.host, id) + ".json" }

func readRecord(path string) (rec record, found bool, _ error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return rec, false, nil
	} else if err == nil {
		err = json.Unmarshal(data, &rec)
	}
	return rec, true, err
}

// loadVolume takes a handle that was never created for a volume of its spec's size.
func (fl *flight) loadVolume(spec *volume.Spec) (record, error) {
	rec, found, err := readRecord(fl.recordPath(fl.Handle))
	if !found {
		rec = record{Volume: volume.Volume{Handle: fl.Handle, Size: spec.Capacity}, NodeSize: spec.Capacity}
	}
	return rec, err
}

// save replaces a record in one step, as lists and stats do not wait for the volume.
func (fl *flight) save(id string, rec record) error {
	data, err := json.Marshal(rec)
	path := fl.recordPath(id)
	if err := errors.Join(err, os.MkdirAll(dataDir(fl.host, id), 0o750), os.WriteFile(path+".new", data, 0o600)); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func (fl *flight) copyData(from, to string) error {
	from, to = dataDir(fl.host, from), dataDir(fl.host, to)
	return errors.Join(os.RemoveAll(to), os.MkdirAll(from, 0o750), os.CopyFS(to, os.DirFS(from)))
}

func (fl *flight) remove() error {
	return errors.Join(os.RemoveAll(fl.recordPath(fl.Handle)), os.RemoveAll(dataDir(fl.host, fl.Handle)))
}

func (fl *flight) eachRecord(f func(record)) error {
	entries, err := os.ReadDir(fl.host.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), ".json") {
			rec, _, readErr := readRecord(filepath.Join(fl.host.Dir, e.Name()))
			err = errors.Join(err, readErr)
			f(rec)
		}
	}
	return err
}

func needsName(name string) func(*flight) string {
	return func(*flight) string {
		if name == "" {
			return "the request needs a Name"
		}
		return ""
	}
}

// answer keeps the result of a call from a caller who is told that it failed.
func answer[T any](got *T, err error) (none T, _ error) {
	if err != nil {
		return none, err
	}
	return *got, nil
}

func (p provisioner) CreateVolume(ctx context.Context, req volume.CreateVolumeRequest) (volume.Volume, error) {
	var spec *volume.Spec
	if req.Spec != nil {
		spec = req.Spec.Clone()
		spec.Handle = "volume-" + req.Name
	}
	feature, source := capability.Create, cmp.Or(req.Source.Snapshot, req.Source.Volume)
	if req.Source.Snapshot != "" {
		feature = capability.Restore
	}
	var got volume.Volume
	return answer(&got, p.serve(ctx, feature, Call{Method: "CreateVolume", Request: req}, spec, needsName(req.Name), func(fl *flight) error {
		if _, err := (core{p.f}).Describe(spec); err != nil {
			return err
		}
		rec, found, err := readRecord(fl.recordPath(fl.Handle))
		if got = rec.Volume; found {
			if err == nil && (got.Size < spec.Capacity || got.Source != req.Source) {
				return verdict.Refusef(volume.ErrConflict, "a smaller volume, or one from another source, has that name")
			}
			return err
		}
		if source != "" {
			if _, err := os.Stat(dataDir(fl.host, source)); err != nil {
				return verdict.Refusef(volume.ErrNotFound, "the source %q", source)
			}
			if err := fl.copyData(source, fl.Handle); err != nil {
				return err
			}
		}
		got = volume.Volume{Handle: fl.Handle, Size: spec.Capacity, Source: req.Source}
		return fl.save(fl.Handle, record{Volume: got, NodeSize: got.Size})
	}))
}

func (p provisioner) DeleteVolume(ctx context.Context, req volume.DeleteVolumeRequest) error {
	return p.serve(ctx, capability.Create, Call{Method: "DeleteVolume", Request: req}, req.Spec, func(fl *flight) string {
		return cmp.Or(fl.needsGone(fl.targets, "TearDown"), fl.needsGone(fl.staged, "UnmountDevice"), fl.needsDetached())
	}, (*flight).remove)
}

func (p provisioner) ListVolumes(ctx context.Context, _ volume.ListVolumesRequest) ([]volume.Volume, error) {
	var got []volume.Volume
	return answer(&got, p.serve(ctx, capability.List, Call{Method: "ListVolumes"}, nil, nil, func(fl *flight) error {
		return fl.eachRecord(func(rec record) {
			if rec.Volume.Handle != "" {
				got = append(got, rec.Volume)
			}
		})
	}))
}

func (p provisioner) ExpandVolume(ctx context.Context, req volume.ExpandVolumeRequest) (volume.ExpandVolumeResult, error) {
	var got volume.ExpandVolumeResult
	return answer(&got, p.serve(ctx, capability.Expand, Call{Method: "ExpandVolume", Request: req}, req.Spec, nil, func(fl *flight) error {
		rec, err := fl.loadVolume(req.Spec)
		if err != nil {
			return err
		}
		rec.Volume.Size = max(rec.Volume.Size, req.Size)
		got = volume.ExpandVolumeResult{Size: rec.Volume.Size, NodeExpand: true}
		return fl.save(fl.Handle, rec)
	}))
}

// mounted is no duty of the caller's: the mount may have gone just after it looked.
func (fl *flight) mounted(spec *volume.Spec) (record, error) {
	if !fl.shows(fl.Path) {
		return record{}, verdict.Postponef(volume.ErrNotFound, "the volume is not mounted at %q", fl.Path)
	}
	return fl.loadVolume(spec)
}

func (p provisioner) NodeExpand(ctx context.Context, req volume.NodeExpandRequest) error {
	return p.serve(ctx, capability.Expand, Call{Method: "NodeExpand", Path: req.Path, Request: req}, req.Spec, func(fl *flight) string {
		return cmp.Or(fl.needsPath(), fl.needsStaging(p.f.cfg.Stage, req.StagingPath))
	}, func(fl *flight) error {
		rec, err := fl.mounted(req.Spec)
		if err != nil {
			return err
		}
		rec.NodeSize = rec.Volume.Size
		return fl.save(fl.Handle, rec)
	})
}

func (p provisioner) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	var got volume.Snapshot
	return answer(&got, p.serve(ctx, capability.Snapshot, Call{Method: "CreateSnapshot", Request: req}, req.Spec, needsName(req.Name), func(fl *flight) error {
		id := "snapshot-" + req.Name
		rec, found, err := readRecord(fl.recordPath(id))
		if got = rec.Snapshot; found {
			if err == nil && got.Volume != fl.Handle {
				return verdict.Refusef(volume.ErrConflict, "a snapshot of another volume has that name")
			}
			return err
		}
		rec, err = fl.loadVolume(req.Spec)
		if err := errors.Join(err, fl.copyData(fl.Handle, id)); err != nil {
			return err
		}
		got = volume.Snapshot{ID: id, Volume: fl.Handle, Size: rec.Volume.Size, Created: time.Now().UTC(), Ready: true}
		return fl.save(id, record{Snapshot: got})
	}))
}

func (p provisioner) DeleteSnapshot(ctx context.Context, req volume.DeleteSnapshotRequest) error {
	return p.serve(ctx, capability.Snapshot, Call{Method: "DeleteSnapshot", Request: req}, p.f.Spec(req.ID), nil, func(fl *flight) error {
		if rec, _, err := readRecord(fl.recordPath(req.ID)); rec.Snapshot.ID == "" {
			return err // the ID may be a volume's
		}
		return fl.remove()
	})
}

func (p provisioner) ListSnapshots(ctx context.Context, req volume.ListSnapshotsRequest) ([]volume.Snapshot, error) {
	var got []volume.Snapshot
	return answer(&got, p.serve(ctx, capability.SnapshotList, Call{Method: "ListSnapshots"}, nil, nil, func(fl *flight) error {
		return fl.eachRecord(func(rec record) {
			if s := rec.Snapshot; s.ID != "" && cmp.Or(req.ID, s.ID) == s.ID && cmp.Or(req.Volume, s.Volume) == s.Volume {
				got = append(got, s)
			}
		})
	}))
}

func (p provisioner) Stats(ctx context.Context, req volume.StatsRequest) (volume.Stats, error) {
	var got volume.Stats
	return answer(&got, p.serve(ctx, capability.Stats, Call{Method: "Stats", Path: req.Path}, req.Spec, func(fl *flight) string {
		if !p.f.plugin.CanSupport(req.Spec) {
			return foreignSpec
		}
		return fl.needsPath()
	}, func(fl *flight) error {
		rec, err := fl.mounted(req.Spec)
		if err != nil {
			return err
		}
		usage, err := fl.host.Mounter.Usage(fl.ctx, mount.UsageRequest{Path: fl.Path, Walk: true})
		got.Bytes = volume.Amount{Total: rec.NodeSize, Used: usage.Bytes.Used, Available: max(0, rec.NodeSize-usage.Bytes.Used)}
		return err
	}))
}
