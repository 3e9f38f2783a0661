//go:build linux

package main

import (
	"fmt"
	"os"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/manager"
)

// addVolume makes an acquired volume appear at dest in a container whose spec has Linux.Resources.
// An agent that uses SELinux also labels the volume's files if mnt.Relabel is set.
func addVolume(spec *specs.Spec, dest string, mnt manager.Mount) error {
	mode, access, perm := "rw", "rw", os.FileMode(0o600)
	if mnt.ReadOnly {
		mode, access, perm = "ro", "r", 0o400
	}
	if !mnt.Block {
		spec.Mounts = append(spec.Mounts, specs.Mount{
			Destination: dest, Type: "bind", Source: mnt.Path,
			Options: []string{"rbind", "rprivate", "nosuid", "nodev", mode},
		})
		return nil
	}

	// A device goes by its numbers, which may change with each Acquire, so never store them.
	var stat unix.Stat_t
	if err := unix.Stat(mnt.Path, &stat); err != nil {
		return fmt.Errorf("stat %s: %w", mnt.Path, err)
	}
	major, minor := int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
	spec.Linux.Devices = append(spec.Linux.Devices, specs.LinuxDevice{
		Path: dest, Type: "b", Major: major, Minor: minor,
		FileMode: &perm, UID: &spec.Process.User.UID, GID: &spec.Process.User.GID,
	})
	// The node alone is not enough: the cgroup decides whether it may be opened.
	spec.Linux.Resources.Devices = append(spec.Linux.Resources.Devices, specs.LinuxDeviceCgroup{
		Allow: true, Type: "b", Major: &major, Minor: &minor, Access: access,
	})
	return nil
}
