package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/volkit/volkit/internal/quantity"
	"github.com/volkit/volkit/manager"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

// description is a volume as the engines show it.
type description struct {
	Name       string
	Mountpoint string            `json:",omitempty"`
	CreatedAt  string            `json:",omitempty"`
	Status     map[string]string `json:",omitempty"`
}

func (h *Handler) list() reply {
	volumes := []description{}
	for _, name := range h.node.VolumeNames() {
		volumes = append(volumes, description{Name: name, Mountpoint: h.holders.pathOf(name)})
	}
	return reply{Volumes: volumes}
}

// asset returns the record of a volume that was created here, or else the zero value.
func (h *Handler) asset(name string) manager.Asset {
	asset, _ := h.node.Manager().Asset(manager.KindVolume, name)
	return asset
}

// exists counts a volume that is in any trouble.
func (h *Handler) exists(name string) bool {
	_, err := h.node.Volume(name)
	return !errors.Is(err, volume.ErrNotFound) || h.asset(name).Name != ""
}

// get answers from memory. Docker takes any error for "absent", and would make an empty local volume of that name.
func (h *Handler) get(_ context.Context, req request) (reply, error) {
	found := description{Name: req.Name, Mountpoint: h.holders.pathOf(req.Name)}
	if found.Mountpoint == "" && !h.exists(req.Name) { // one that is held may have left the files
		return reply{}, fmt.Errorf("no such volume: %.128q", req.Name)
	}
	if asset := h.asset(req.Name); asset.Name != "" {
		found.Status = map[string]string{"class": asset.Class, "driver": asset.Driver, "size": quantity.Format(asset.Size), "state": string(asset.State)}
		if !asset.Created.IsZero() {
			found.CreatedAt = asset.Created.Format(time.RFC3339)
		}
	}
	return reply{Volume: &found}, nil
}

func (h *Handler) path(ctx context.Context, req request) (reply, error) {
	_, err := h.get(ctx, req)
	return reply{Mountpoint: h.holders.pathOf(req.Name)}, err
}

// create goes on if the engine stops waiting, so that its next try finds the volume.
func (h *Handler) create(ctx context.Context, req request) (reply, error) {
	ctx = context.WithoutCancel(ctx)
	create, err := parseOptions(req.Name, req.Opts)
	if err != nil {
		return reply{}, err
	}
	if len(req.Opts) == 0 && h.exists(req.Name) {
		return reply{}, nil
	}
	if create.Size == 0 && create.FromSnapshot == "" && create.FromVolume == "" {
		// The files may have a claim of that name, which gives the size.
		if _, err := h.node.Client().Create(ctx, create); !errors.Is(err, node.ErrNeedsSize) {
			return reply{}, err
		}
		create.Size = cmp.Or(h.asset(req.Name).Size, h.cfg.DefaultSize)
	}
	_, err = h.node.Client().Create(ctx, create)
	return reply{}, err
}

// remove deletes only what was created here, under its class's reclaim policy.
func (h *Handler) remove(ctx context.Context, req request) (reply, error) {
	if err := h.holders.releaseUnused(ctx, req.Name); err != nil {
		return reply{}, err
	}
	if h.asset(req.Name).Name == "" {
		return reply{}, nil
	}
	_, err := h.node.Client().Delete(ctx, node.DeleteRequest{Name: req.Name})
	return reply{}, err
}

func (h *Handler) mount(ctx context.Context, req request) (reply, error) {
	spec, err := h.node.Volume(req.Name)
	if err != nil {
		return reply{}, err
	}
	if spec.Block {
		return reply{}, fmt.Errorf("volume %q is a block device, and a container's volume must be a filesystem: acquire it, and give its path as a device", req.Name)
	}
	path, err := h.holders.mount(ctx, req.Name, req.ID, h.prepare(req.Name))
	return reply{Mountpoint: path}, err
}

// unmount never fails: Docker would not repeat it, and Podman would skip the next Mount.
func (h *Handler) unmount(ctx context.Context, req request) (reply, error) {
	h.holders.unmount(ctx, req.Name, req.ID)
	return reply{}, nil
}

// prepare returns what readies a volume's top directory for a container. The host's own directories are left as they are.
func (h *Handler) prepare(name string) func(manager.Mount) error {
	asset := h.asset(name)
	return func(mnt manager.Mount) error {
		if asset.Name == "" || mnt.ReadOnly {
			return nil
		}
		removeLostAndFound(mnt.Path)
		return setOwner(mnt.Path, asset.Labels)
	}
}

// removeLostAndFound makes a new filesystem empty, as the engines copy an image's content only into such a one.
func removeLostAndFound(path string) {
	dir, err := os.Open(path)
	if err != nil {
		return
	}
	defer func() { _ = dir.Close() }()
	if names, _ := dir.Readdirnames(2); len(names) == 1 && names[0] == "lost+found" {
		_ = syscall.Rmdir(filepath.Join(path, names[0])) // it stays if it has anything
	}
}

// setOwner is repeated at each Mount, since Docker's copy of an image's content changes the owner.
func setOwner(path string, labels map[string]string) error {
	ids := []int{-1, -1}
	for i, key := range []string{uidLabel, gidLabel} {
		if id, err := strconv.ParseUint(labels[key], 10, 31); err == nil {
			ids[i] = int(id)
		}
	}
	if ids[0] < 0 && ids[1] < 0 {
		return nil
	}
	if err := os.Chown(path, ids[0], ids[1]); err != nil {
		return fmt.Errorf("cannot give the volume the owner in its labels %s and %s: %w", uidLabel, gidLabel, err)
	}
	return nil
}
