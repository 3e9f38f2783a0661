package node

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/volkit/volkit/internal/shellword"
	"github.com/volkit/volkit/internal/suggest"
	"github.com/volkit/volkit/internal/upkeep"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// AcquireRequest is manager.Request with a volume that can be given by name.
type AcquireRequest struct {
	Workload string `json:"workload"`
	// Volume names a created volume or its claim, or a PersistentVolume or bound claim in the files. Spec can take its place.
	Volume string       `json:"volume,omitempty"`
	Spec   *volume.Spec `json:"spec,omitempty"`
	// Name defaults to Volume.
	Name           string              `json:"name,omitempty"`
	ReadOnly       bool                `json:"readOnly,omitempty"`
	Overlay        bool                `json:"overlay,omitempty"`
	OverlaySize    int64               `json:"overlaySize,omitempty"`
	ExcludeWriters bool                `json:"excludeWriters,omitempty"`
	SubPath        string              `json:"subPath,omitempty"`
	NoSuid         bool                `json:"noSuid,omitempty"`
	NoDev          bool                `json:"noDev,omitempty"`
	NoExec         bool                `json:"noExec,omitempty"`
	FSGroup        *int64              `json:"fsGroup,omitempty"`
	User           *manager.User       `json:"user,omitempty"`
	IDMap          mount.IDMap         `json:"idMap,omitzero"`
	SELinuxLabel   string              `json:"seLinuxLabel,omitempty"`
	WorkloadInfo   volume.WorkloadInfo `json:"workloadInfo,omitzero"`
	PublishSecret  volume.SecretRef    `json:"publishSecret,omitzero"`
	Attachment     *volume.Attachment  `json:"attachment,omitempty"`
}

// Acquire is manager.Manager.Acquire.
func (c *Client) Acquire(ctx context.Context, req AcquireRequest) (manager.Mount, error) {
	return acquire.send(ctx, c, req)
}

var acquire = define("acquire", owns, func(c *call, ctx context.Context, req AcquireRequest) (_ manager.Mount, err error) {
	if (req.Spec == nil) == (req.Volume == "") {
		return manager.Mount{}, verdict.Invalidf("give either a volume's name or a spec")
	}
	if err := checkUnreserved(req.Workload); err != nil {
		return manager.Mount{}, err
	}
	if req.Spec == nil {
		if req.Spec, err = c.volume(req.Volume); err != nil {
			return manager.Mount{}, err
		}
	}
	mnt, err := c.m.Acquire(ctx, manager.Request{
		Workload: req.Workload, Name: cmp.Or(req.Name, req.Volume), Spec: req.Spec, ReadOnly: req.ReadOnly, SubPath: req.SubPath, FSGroup: req.FSGroup,
		SELinuxLabel: req.SELinuxLabel, WorkloadInfo: req.WorkloadInfo, PublishSecret: req.PublishSecret, Attachment: req.Attachment,
		NoSuid: req.NoSuid, NoDev: req.NoDev, NoExec: req.NoExec, User: req.User, IDMap: req.IDMap,
		ExcludeWriters: req.ExcludeWriters, Overlay: req.Overlay, OverlaySize: req.OverlaySize,
	})
	if err == nil {
		mnt.SecretWarning = c.secretWarning(ctx, req)
	}
	return mnt, err
})

// ReleaseRequest names a holder or, with no Name, every holder of a workload.
type ReleaseRequest struct {
	Workload string `json:"workload"`
	Name     string `json:"name,omitempty"`
	// Force is manager.Force.
	Force bool `json:"force,omitempty"`
}

// Removal is the outcome of a release or a delete. One of something that does not exist succeeds.
type Removal struct {
	Existed bool `json:"existed"`
	// Hint names what may have been meant, if it did not exist. After a delete that kept the data, it is the command that adopts it.
	Hint string `json:"hint,omitempty"`
	// Kept is set if a delete only forgot its subject, whose data may still be in the storage system.
	Kept manager.Kept `json:"kept,omitzero"`
	// Deleted counts the volumes that have gone with a workload, or with their last holder. Kept then describes one of them, if any was retained.
	Deleted int `json:"deleted,omitempty"`
	// Waiting counts the volumes that have ended with a workload, and are deleted once nobody holds them.
	Waiting int `json:"waiting,omitempty"`
}

func forceIf(force bool) (opts []manager.ReleaseOption) {
	if force {
		opts = append(opts, manager.Force())
	}
	return opts
}

// Release is manager.Manager.Release, or ReleaseWorkload. Without Force, it gives volume.ErrConflict
// for a holder of package docker that a container uses.
func (c *Client) Release(ctx context.Context, req ReleaseRequest) (Removal, error) {
	return release.send(ctx, c, req)
}

var release = define("release", owns, func(c *call, ctx context.Context, req ReleaseRequest) (Removal, error) {
	if err := c.checkNoContainer(req); err != nil {
		return Removal{}, err
	}
	r := c.lookUpHolder(req.Workload, req.Name)
	opts := append(r.deleteOptions(req.Force),
		manager.OnDeleted(func(string) { r.Deleted++ }),
		manager.OnWaiting(func(string) { r.Waiting++ }))
	var err error
	if req.Name != "" {
		err = c.m.Release(ctx, req.Workload, req.Name, opts...)
	} else {
		err = c.m.ReleaseWorkload(ctx, req.Workload, opts...)
	}
	if r.Deleted > 0 || r.Waiting > 0 { // a workload exists by its volumes too
		r.Existed = true
		r.Hint = ""
	}
	return r, err
})

// lookUpHolder looks for a holder or, with no name, for any holder of the workload.
// Only a workload that does not exist costs a list of the others.
func (c *call) lookUpHolder(workload, name string) Removal {
	if workload == "" { // which to Holders means all
		return Removal{}
	}
	var names []string
	for _, holder := range c.m.Holders(workload) {
		names = append(names, holder.Name)
	}
	switch {
	case len(names) == 0:
		return Removal{Hint: suggest.Hint(workload, c.workloads(), "")}
	case name == "" || slices.Contains(names, name):
		return Removal{Existed: true}
	}
	return Removal{Hint: suggest.Hint(name, names, "")}
}

// workloads lists those that hold a volume, each once.
func (c *call) workloads() []string {
	var names []string
	for _, holder := range c.m.Holders("") {
		names = append(names, holder.Workload)
	}
	return slices.Compact(names)
}

// Reconcile is manager.Manager.Reconcile. It also removes what a killed Verify left, and what belongs to a Lease whose processes have gone.
func (c *Client) Reconcile(ctx context.Context) (manager.Report, error) {
	return reconcile.send(ctx, c, struct{}{})
}

var reconcile = define("reconcile", owns, func(c *call, ctx context.Context, _ struct{}) (manager.Report, error) {
	cleared, swept := c.sweepTemporary(ctx)
	report, err := c.m.Reconcile(ctx)
	upkeep.Round(ctx, c.n.log(), c.n.images())
	return withCleared(report, cleared), errors.Join(err, swept)
})

// sweepTemporary removes what a killed verify or lease has left, and reports what has gone.
func (c *call) sweepTemporary(ctx context.Context) (cleared manager.Report, _ error) {
	isTemporary := func(name string) bool { return isScratch(name) || isLease(name) }
	holders := slices.DeleteFunc(c.m.Holders(""), func(h manager.Holder) bool { return !isTemporary(h.Workload) })
	assets := slices.DeleteFunc(c.m.Status().Assets, func(a manager.Asset) bool { return !isTemporary(a.Name) })
	err := errors.Join(c.sweepIfIdle(ctx), c.sweepLeases(ctx))
	for _, h := range holders {
		if !slices.Contains(c.m.Holders(h.Workload), h) {
			cleared.Released = append(cleared.Released, h)
		}
	}
	for _, a := range assets {
		if !c.exists(a.Kind, a.Name) {
			cleared.Finished = append(cleared.Finished, manager.Finished{Kind: a.Kind, Name: a.Name, Outcome: "deleted"})
		}
	}
	return cleared, err
}

func withCleared(report, cleared manager.Report) manager.Report {
	report.Released = append(report.Released, cleared.Released...)
	report.Finished = append(report.Finished, cleared.Finished...)
	return report
}

// PruneRequest says which workloads are alive. Exactly one field is set, so that an empty list releases nothing by accident.
type PruneRequest struct {
	Keep []string `json:"keep,omitempty"`
	// All says that none is.
	All bool `json:"all,omitempty"`
}

// Prune is manager.Manager.Prune. It spares a Lease that lasts, and the volumes of containers that package docker has served.
func (c *Client) Prune(ctx context.Context, req PruneRequest) (manager.Report, error) {
	return prune.send(ctx, c, req)
}

var prune = define("prune", owns, func(c *call, ctx context.Context, req PruneRequest) (manager.Report, error) {
	if req.All == (len(req.Keep) > 0) || slices.Contains(req.Keep, "") {
		return manager.Report{}, verdict.Invalidf("name each workload to keep, or else say that all are to go")
	}
	keep := map[string]bool{}
	for _, workload := range req.Keep {
		keep[workload] = true
	}
	cleared, swept := c.sweepTemporary(ctx)
	inContainer, doubt := c.containerWorkloads()
	report, err := c.m.Prune(ctx, func(_ context.Context, workload string) (bool, error) {
		return keep[workload] || strings.HasPrefix(workload, scratchPrefix) || isLease(workload) || inContainer(workload), nil
	})
	return withCleared(report, cleared), errors.Join(err, swept, doubt)
})

// shell quotes a word of a command that a message advises.
func shell(word string) string { return shellword.Quote(word) }
