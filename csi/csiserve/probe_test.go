package csiserve_test

import (
	"context"
	"sync"

	"github.com/volkit/volkit/volume"
)

// probe is a plugin that only notes its requests.
type probe struct {
	mu    sync.Mutex
	calls []any
	// hook, if set, gives the outcome of each request.
	hook func(req any) error
}

var probeAttachment = volume.Attachment{DevicePath: "/dev/probe0", PublishContext: map[string]string{"lun": "7"}}

func (p *probe) note(req any) error {
	p.mu.Lock()
	p.calls = append(p.calls, req)
	hook := p.hook
	p.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook(req)
}

func (p *probe) take() (calls []any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	calls, p.calls = p.calls, nil
	return calls
}

// on gives the outcome of requests of type R. Others succeed.
func on[R any](p *probe, f func(R) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hook = func(req any) error {
		if r, ok := req.(R); ok {
			return f(r)
		}
		return nil
	}
}

func (*probe) Init(volume.VolumeHost) error                               { return nil }
func (*probe) GetPluginName() string                                      { return "test/probe" }
func (*probe) CanSupport(*volume.Spec) bool                               { return true }
func (*probe) CanAttach(context.Context, *volume.Spec) (bool, error)      { return true, nil }
func (*probe) CanDeviceMount(context.Context, *volume.Spec) (bool, error) { return true, nil }

func (p *probe) SetUp(_ context.Context, r volume.SetUpRequest) error             { return p.note(r) }
func (p *probe) TearDown(_ context.Context, r volume.TearDownRequest) error       { return p.note(r) }
func (p *probe) MountDevice(_ context.Context, r volume.MountDeviceRequest) error { return p.note(r) }
func (p *probe) UnmountDevice(_ context.Context, r volume.UnmountDeviceRequest) error {
	return p.note(r)
}
func (p *probe) Detach(_ context.Context, r volume.DetachRequest) error             { return p.note(r) }
func (p *probe) DeleteVolume(_ context.Context, r volume.DeleteVolumeRequest) error { return p.note(r) }
func (p *probe) ModifyVolume(_ context.Context, r volume.ModifyVolumeRequest) error { return p.note(r) }

func (p *probe) Attach(_ context.Context, r volume.AttachRequest) (volume.Attachment, error) {
	return probeAttachment, p.note(r)
}

func (p *probe) CreateVolume(_ context.Context, r volume.CreateVolumeRequest) (volume.Volume, error) {
	return volume.Volume{Handle: r.Name, Attributes: map[string]string{"pool": "private-pool"}}, p.note(r)
}

func (p *probe) CreateGroupSnapshot(_ context.Context, r volume.CreateGroupSnapshotRequest) (volume.GroupSnapshot, error) {
	return volume.GroupSnapshot{ID: r.Name, Ready: true, Members: []volume.Snapshot{{ID: "s", Volume: r.Specs[0].Handle, Ready: true}}}, p.note(r)
}

func (p *probe) DeleteGroupSnapshot(_ context.Context, r volume.DeleteGroupSnapshotRequest) error {
	return p.note(r)
}

func (*probe) Health(_ context.Context, r volume.StatsRequest) (volume.Health, error) {
	return volume.Health{Abnormal: true, Message: "lost " + r.Spec.Attributes["pool"]}, nil
}

func (*probe) Describe(*volume.Spec) (volume.Traits, error) {
	return volume.Traits{SELinuxMount: true}, nil
}

func (*probe) NodeInfo(context.Context) (volume.NodeInfo, error) {
	return volume.NodeInfo{MountGroup: true, MaxVolumes: 5}, nil
}
