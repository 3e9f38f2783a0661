package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager/internal/kernel"
	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/manager/internal/record"
	"github.com/volkit/volkit/manager/internal/retry"
	"github.com/volkit/volkit/volume"
)

// Expansion is how far a volume has grown.
type Expansion struct {
	// Size is what the driver has confirmed, in bytes.
	Size int64 `json:"size"`
	// Pending says that the filesystem will follow when the volume is next mounted.
	Pending bool `json:"pending,omitempty"`
}

// Expand grows a volume to at least the given number of bytes: first the storage, then the filesystem if the
// volume is mounted, and otherwise at the next Acquire. It never shrinks one. A volume in use is refused
// with volume.ErrConflict if its class cannot expand online. After an unknown outcome, Reconcile carries on.
func (m *Manager) Expand(ctx context.Context, spec *volume.Spec, bytes int64) (Expansion, error) {
	result, err := m.expand(ctx, spec, bytes)
	return result, opError("expand", specName(spec), err)
}

func (m *Manager) expand(ctx context.Context, spec *volume.Spec, bytes int64) (Expansion, error) {
	if bytes <= 0 {
		return Expansion{}, verdict.Invalidf("the size must be more than zero")
	}
	target, err := m.provisioner.authorize(ctx, spec, capability.Expand)
	if err != nil {
		return Expansion{}, err
	}
	notOnline := m.allow(ctx, target.class, capability.ExpandOnline)
	if volume.Retryable(notOnline) {
		return Expansion{}, notOnline
	}
	v := m.volumes.pin(target.key)
	defer m.volumes.unpin(v)
	err = m.operate(ctx, v, oplock.Claim{}, func(op *operation) error {
		return expansion{op: op, assets: m.assets}.begin(target.usage, bytes, notOnline)
	})
	if err != nil {
		return Expansion{}, err
	}
	// The size may be one that an earlier operation confirmed, and failed to write.
	now := m.volumes.readVolume(v)
	if err := m.db.Wait(ctx, now.ticket); err != nil {
		return Expansion{}, err
	}
	return Expansion{Size: m.assets.withKnownSize(target.key, spec).Capacity, Pending: now.size.FilesystemOwed()}, nil
}

// withKnownSize returns a copy of spec with the greatest size that the volume is known to have.
func (t *assetTable) withKnownSize(key string, spec *volume.Spec) *volume.Spec {
	spec = spec.Clone()
	if rec, created := t.createdVolume(key); created {
		spec.Capacity = rec.Spec.Capacity
	}
	if size := t.volumes.readKey(key).size; size != nil {
		spec.Capacity = max(spec.Capacity, size.Confirmed)
	}
	return spec
}

// expansion is the part of an operation that grows its volume: first the storage, then the filesystem.
// The size asked for is on disk before the first call, so that Reconcile can resume either.
type expansion struct {
	op *operation
	// assets is told of new sizes. Growing only the filesystem does without it.
	assets *assetTable
}

// begin is Expand under the volume's lock. notOnline is the class's refusal to expand online, if there is one.
func (e expansion) begin(usage *record.Usage, bytes int64, notOnline error) error {
	op := e.op
	v := op.volume
	have := e.assets.withKnownSize(v.key, usage.Spec).Capacity
	recorded := v.Size
	next := record.Size{Requested: have}
	if recorded != nil {
		next = *recorded
	}
	if bytes < min(have, next.Requested) {
		return verdict.Invalidf("the volume has %d bytes, and never shrinks", have)
	}
	if notOnline != nil && bytes > have && op.table.checkUnused(v.key) == nil {
		if err := op.checkNoUnknownUse(v.key); err != nil {
			return err
		}
	}
	next.Confirmed = have
	next.Requested = bytes
	next.Offline = notOnline != nil
	if err := op.table.requestSize(v, usage, next, notOnline); err != nil {
		return err
	}
	op.setUsage(op.table.readVolume(v).usage)
	if bytes <= have {
		e.dropRequest() // the latest request counts
		return verdict.HadEffect(e.recordResult(e.growFilesystem()))
	}

	err := op.flush()
	if err == nil {
		err = e.growStorage()
	}
	if err == nil {
		return verdict.HadEffect(e.recordResult(e.growFilesystem()))
	}
	if volume.MayHaveHappened(err) && !isRefusal(err) {
		return verdict.HadEffect(e.recordResult(err))
	}
	op.update(nil, func() { v.Size = recorded })
	// An earlier request whose outcome is unknown still stands, unless the driver has now answered it.
	if isRefusal(err) || verdict.IsAny(err, volume.ErrConflict, volume.ErrNotFound) {
		e.dropRequest()
	}
	return verdict.NoEffect(err)
}

// requestSize records size, if it asks for growth. Under mu, no holder or delete can arrive between the checks and the change.
func (t *volumeTable) requestSize(v *volumeEntry, usage *record.Usage, size record.Size, notOnline error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := v.checkNotDeletingLocked(); err != nil || !size.StorageOwed() {
		return err
	}
	if notOnline != nil && !v.Down {
		return verdict.Postponef(volume.ErrConflict, "the volume is in use; release it first (%w)", notOnline)
	}
	v.setSizeLocked(usage, &size)
	return nil
}

// saveSize replaces the size of the volume under key, in one commit with an asset's record.
func (t *volumeTable) saveSize(key string, usage *record.Usage, size *record.Size, with record.Change) record.Ticket {
	v := t.pin(key)
	defer t.unpin(v)
	t.mu.Lock()
	defer t.mu.Unlock()
	v.setSizeLocked(usage, size)
	return t.saveLocked(v, with)
}

// setSizeLocked gives a volume that is down its usage too, since growing it later needs the spec.
func (v *volumeEntry) setSizeLocked(usage *record.Usage, size *record.Size) {
	if v.Down && usage != nil {
		v.Usage = usage
	}
	v.Size = size
	v.markUnsavedLocked(nil)
}

// resume does what the volume's size is owed and can have now.
func (e expansion) resume() error {
	op := e.op
	if !op.table.readVolume(op.volume).canGrow {
		return nil
	}
	var err error
	if op.volume.Size.StorageOwed() {
		err = e.growStorage()
	}
	if isRefusal(err) {
		e.dropRequest()
		op.announce(EventStuck, nil, err)
		return err
	}
	if err == nil {
		err = e.growFilesystem()
	}
	return e.recordResult(err)
}

// afterMount grows the filesystem through a mount that has just been made, afresh if it is the volume's only one.
// A volume at its old size is better than none, so a failure is only recorded, for Reconcile.
func (e expansion) afterMount(afresh bool) {
	size := e.op.volume.Size
	if !size.FilesystemOwed() {
		return
	}
	if afresh && size.Deferred {
		e.changeSize(func(s *record.Size) { s.Deferred = false })
	}
	_ = e.recordResult(e.growFilesystem())
}

// isRefusal reports whether the driver has said no to a size.
func isRefusal(err error) bool {
	return err != nil && !volume.Retryable(err) || errors.Is(err, volume.ErrExhausted)
}

// dropRequest forgets a size that was asked for and not confirmed, so that Reconcile never applies it.
func (e expansion) dropRequest() {
	if !e.op.volume.Size.StorageOwed() {
		return
	}
	e.changeSize(func(s *record.Size) {
		s.Requested = s.Confirmed
		s.Retry = nil
	})
}

// changeSize replaces the volume's size with a changed copy.
func (e expansion) changeSize(change func(*record.Size)) {
	v := e.op.volume
	size := *v.Size
	change(&size)
	e.op.update(nil, func() { v.Size = &size })
}

// recordResult records how an attempt to grow ended, and returns err.
func (e expansion) recordResult(err error) error {
	size := e.op.volume.Size
	if size == nil || err == nil && size.Retry == nil {
		return err
	}
	var next *retry.State
	if err != nil {
		next = size.Retry.After(retry.Failure{Err: err, Time: e.op.cfg.now()})
	}
	e.changeSize(func(s *record.Size) { s.Retry = next })
	if err != nil {
		e.op.events.failed(e.op.about(nil), size.Retry, next)
	}
	return err
}

func (e expansion) growStorage() error {
	op := e.op
	v := op.volume
	plugin, err := pluginAs[volume.Expandable](op.task)
	if err != nil {
		return err
	}
	want := v.Size.Requested
	var got volume.ExpandVolumeResult
	err = op.callPlugin("expand", nil, op.usage.Spec.Secrets.Expand, func(ctx context.Context, secret volume.Secret) (err error) {
		got, err = plugin.ExpandVolume(ctx, volume.ExpandVolumeRequest{Spec: op.usage.Spec, Size: want, Secret: secret})
		got.Size = cmp.Or(got.Size, want)
		if err == nil && got.Size < want {
			return fmt.Errorf("the driver answered with %d bytes, and %d were asked for", got.Size, want)
		}
		return err
	})
	if err != nil {
		return err
	}
	e.changeSize(func(s *record.Size) {
		s.Confirmed = got.Size
		s.NodeOwed = s.NodeOwed || got.NodeExpand
	})
	e.assets.volumeGrew(v.key, v.Size)
	return nil
}

// growFilesystem makes the filesystem follow, if that is owed and the kernel shows a mount to do it through.
func (e expansion) growFilesystem() error {
	op := e.op
	size := op.volume.Size
	if !size.FilesystemOwed() || size.Deferred {
		return nil
	}
	path, err := e.mountToGrowThrough()
	if errors.Is(err, kernel.ErrGone) {
		return nil // an Acquire or a repair comes first
	}
	if err != nil {
		return err
	}
	plugin, err := pluginAs[volume.Expandable](op.task)
	if err != nil {
		return err
	}
	err = op.callPlugin("node-expand", nil, op.usage.Spec.Secrets.NodeExpand, func(ctx context.Context, secret volume.Secret) error {
		return plugin.NodeExpand(ctx, volume.NodeExpandRequest{
			Spec:        op.usage.Spec,
			Path:        op.root.Abs(path),
			StagingPath: op.stagingPath(),
			Attachment:  op.attachment(),
			Size:        size.Confirmed,
			Secret:      secret,
		})
	})
	deferred := errors.Is(err, volume.ErrConflict)
	if err != nil && !deferred {
		return err
	}
	e.changeSize(func(s *record.Size) {
		s.NodeOwed = deferred
		s.Deferred = deferred
	})
	return nil
}

// mountToGrowThrough returns the staging path or a writable target that is intact, or kernel.ErrGone.
func (e expansion) mountToGrowThrough() (string, error) {
	op := e.op
	v := op.volume
	if growsAtStaging(v.Stage, op.usage.Spec) {
		_, err := op.check(v.Staging, v.Stage)
		return v.Staging, err
	}
	holders := op.table.holdersOf(v, v.growsThroughLocked)
	if len(holders) == 0 {
		return "", kernel.ErrGone
	}
	if _, err := op.check(v.Staging, v.Stage); err != nil {
		return "", err
	}
	h := slices.MinFunc(holders, func(a, b *holder) int { return compareHolders(Holder(a.HolderID), Holder(b.HolderID)) })
	_, err := op.check(h.Target, h.Publish)
	return h.Target, err
}

func growsAtStaging(stage record.Step, spec *volume.Spec) bool {
	return stage.State == record.Done && stage.Mounted && !spec.Block && !spec.ReadOnly
}

// growsThroughLocked reports whether h's mount lets the filesystem grow.
func (v *volumeEntry) growsThroughLocked(h *holder) bool {
	published := !isReleasing(h) && h.Publish.State == record.Done
	return published && (!h.Options.ReadOnly || growsAtStaging(v.Stage, v.Usage.Spec))
}

// canGrowLocked reports whether the volume is owed growth that it can have now.
func (v *volumeEntry) canGrowLocked() bool {
	if v.Size.StorageOwed() {
		return !v.Size.Offline || v.Down
	}
	return v.Size.FilesystemOwed() && !v.Size.Deferred && v.findHolderLocked(v.growsThroughLocked) != nil
}
