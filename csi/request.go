package csi

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"strings"
	"unicode/utf8"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/csi/internal/wire"
	"github.com/volkit/volkit/volume"
)

// run checks a request and runs its step on l.
func (p *Plugin) run(ctx context.Context, l *link, method string, about subject, step func(*session) error) error {
	err := p.check(about)
	if err == nil {
		err = l.do(ctx, step)
	}
	return failed(path.Base(method), about.spec, err)
}

// control runs a provisioning step, unless its caller found the request bad, or the controller lacks f.
func (p *Plugin) control(ctx context.Context, method string, f capability.Feature, about subject, bad error, step func(*session, controllerCaps) error) error {
	err := cmp.Or(p.err, bad, about.check())
	if err == nil {
		err = p.controller.do(ctx, func(s *session) error {
			caps, err := s.controllerCaps(ctx)
			if err == nil {
				err = s.require(ctx, caps, f)
			}
			if err != nil {
				return err
			}
			return step(s, caps)
		})
	}
	return failedOn(path.Base(method), cmp.Or(about.name, handleOf(about.spec)), err)
}

func (p *Plugin) checkSpec(spec *volume.Spec) error {
	err := p.checkNewSpec(spec)
	if err == nil && spec.Handle == "" {
		return invalid("the spec has no handle: give the driver's id for the volume")
	}
	return err
}

const maxMountFlags = 4 << 10

// checkNewSpec is checkSpec for a volume that need not exist.
func (p *Plugin) checkNewSpec(spec *volume.Spec) error {
	switch err := spec.Validate(); {
	case p.err != nil:
		return p.err
	case err != nil:
		return refused(err)
	case spec.Driver != p.name:
		return invalid("the spec is for driver %q, not %q", spec.Driver, p.name)
	case !spec.Block && len(strings.Join(spec.MountOptions, "")) > maxMountFlags:
		return invalid("CSI's limit for the mount options is %d bytes", maxMountFlags)
	}
	return nil
}

func (p *Plugin) check(about subject) error { return cmp.Or(p.checkSpec(about.spec), about.check()) }

// check refuses what gRPC would fail to encode halfway through a call, when the outcome is in doubt.
func (s subject) check() error {
	if id := s.attachment.NodeID; len(id) > volume.MaxNameSize || !utf8.ValidString(id) {
		return invalid("the node id must be UTF-8 text of at most %d bytes", volume.MaxNameSize)
	}
	for key := range s.secret {
		// Such a key is not quoted: it may be a value in the wrong place.
		if key == "" || strings.ContainsFunc(key, badInSecretKey) {
			return invalid(`each key of a secret must be made of letters, digits, "-", "_" and "."`)
		}
	}
	return cmp.Or(checkMap("secret", s.secret), checkMap("publish context", s.attachment.PublishContext),
		checkMap("parameters", s.parameters), checkMap("mutable parameters", s.mutable), checkMap("topology", s.topology))
}

func checkName(name string) error {
	if err := wire.CheckName(name); err != nil {
		return refused(err)
	}
	return nil
}

// checkIssued checks an id in a reply. One that checkID refuses could never be deleted.
func checkIssued(what, id string) error {
	if id == "" || len(id) > volume.MaxHandleSize {
		return badReply(fmt.Sprintf("the %s id has %d bytes, not 1 to %d", what, len(id), volume.MaxHandleSize))
	}
	return nil
}

// checkID checks an id that the driver issued.
func checkID(what, id string, required bool) error {
	switch {
	case id == "" && required:
		return invalid("%s is empty: give the driver's id for it", what)
	case len(id) > volume.MaxHandleSize || !utf8.ValidString(id):
		return invalid("%s must be UTF-8 text of at most %d bytes", what, volume.MaxHandleSize)
	}
	return nil
}

func badInSecretKey(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_' && r != '.'
}

func checkMap(what string, m map[string]string) error {
	size := 0
	for key, value := range m {
		if size += len(key) + len(value); size > volume.MaxMapSize {
			return invalid("the limit for the %s is %d bytes", what, volume.MaxMapSize)
		}
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return invalid("entry %.64q of the %s is not UTF-8 text: encode binary data as the driver documents", key, what)
		}
	}
	return nil
}

func checkPath(field, path string) error {
	if !strings.HasPrefix(path, "/") && !filepath.IsAbs(path) || !utf8.ValidString(path) || strings.ContainsRune(path, 0) {
		return invalid("the driver needs %s to be an absolute path in UTF-8, not %.200q", field, path)
	}
	return nil
}

// volumeCapability maps a spec as Kubernetes does. multiWriter says that the
// service to be called advertises SINGLE_NODE_MULTI_WRITER.
func volumeCapability(spec *volume.Spec, multiWriter bool) *pb.VolumeCapability {
	mode := pb.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	access := spec.AccessMode
	if spec.Ephemeral {
		access = volume.ReadWriteOnce
	}
	switch {
	case access == volume.ReadOnlyMany:
		mode = pb.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	case access == volume.ReadWriteMany:
		mode = pb.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	case multiWriter:
		mode = singleNodeMode(access)
	}
	c := &pb.VolumeCapability{AccessMode: &pb.VolumeCapability_AccessMode{Mode: mode}}
	if spec.Block {
		c.AccessType = &pb.VolumeCapability_Block{Block: &pb.VolumeCapability_BlockVolume{}}
	} else {
		c.AccessType = &pb.VolumeCapability_Mount{Mount: &pb.VolumeCapability_MountVolume{FsType: spec.FSType, MountFlags: spec.MountOptions}}
	}
	return c
}
