package node

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/volkit/volkit/internal/process"
)

// commandsDir has a file for each lease that has started a command. None is synced, as no command outlives its boot.
const commandsDir = "leases"

func commandFile(root, lease string) string { return filepath.Join(root, commandsDir, lease) }

func leaseVariable(lease string) string { return "VOLKIT_LEASE=" + lease }

// Start starts cmd, with the lease's name in $VOLKIT_LEASE. Should this process be killed, the lease
// lasts for as long as that command does. A lease can start one command.
func (l *Lease) Start(cmd *exec.Cmd) error {
	path := commandFile(l.Root, l.Name)
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	cmd.Env = append(cmd.Environ(), leaseVariable(l.Name))
	if err := cmd.Start(); err != nil {
		return err
	}
	if id, err := process.Identify(cmd.Process.Pid); err == nil {
		_ = json.NewEncoder(file).Encode(id) // commandGone can do without
	}
	return nil
}

// commandGone reports whether a lease has no command, or one that is known to have ended.
func commandGone(root, lease string) (bool, error) {
	data, err := os.ReadFile(commandFile(root, lease))
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	var id process.ID
	if json.Unmarshal(data, &id) == nil {
		return id.Gone(), nil
	}
	// A command runs before its number can be written, and a kill may come between.
	return process.NoneHas(leaseVariable(lease)), nil
}

// leasesWithCommands lists the names in commandsDir.
func leasesWithCommands(root string) []string {
	entries, _ := os.ReadDir(filepath.Join(root, commandsDir)) // only a command makes it
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
