//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// processes is the agent's own knowledge of what runs, with a file per workload. It stands for a container runtime.
type processes struct{ dir string }

type record struct {
	PID int
	// Birth tells the process from a later one that was given its pid.
	Birth   string
	Command string
}

func (p processes) file(name string) string {
	return filepath.Join(p.dir, url.PathEscape(name)+".json")
}

// start runs a shell command in dir, in a session of its own so that it outlives the agent.
func (p processes) start(name, command, dir string) error {
	// The command waits for a line, so none runs unrecorded: should the agent die first, the read fails.
	cmd := exec.Command("sh", "-c", `read -r _ && exec sh -c -- "$1"`, "sh", command)
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Setsid: true}
	gate, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	if err = p.save(name, cmd.Process.Pid, command); err == nil {
		_, err = fmt.Fprintln(gate)
	}
	err = errors.Join(err, gate.Close())
	go func() { _ = cmd.Wait() }()
	return err
}

func (p processes) save(name string, pid int, command string) error {
	born, err := birth(pid)
	if err != nil {
		return err
	}
	data, err := json.Marshal(record{pid, born, command})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(p.file(name), data, 0o600)
}

// load gives os.ErrProcessDone unless the workload's process is running.
func (p processes) load(name string) (r record, err error) {
	data, err := os.ReadFile(p.file(name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return r, err
	}
	// A record is missing or torn only if the command never began, or the machine lost power.
	if json.Unmarshal(data, &r) != nil {
		return r, os.ErrProcessDone
	}
	born, err := birth(r.PID)
	if err == nil && born != r.Birth {
		err = os.ErrProcessDone
	}
	return r, err
}

// alive is what Prune asks. When it cannot tell it returns an error, and the volumes stay.
func (p processes) alive(_ context.Context, name string) (bool, error) {
	_, err := p.load(name)
	if errors.Is(err, os.ErrProcessDone) {
		return false, nil
	}
	return err == nil, err
}

// kill ends a workload with its children, and returns its command.
func (p processes) kill(name string) (command string, err error) {
	r, err := p.load(name)
	if err != nil {
		return "", err
	}
	if err := syscall.Kill(-r.PID, syscall.SIGKILL); err != nil {
		return "", err
	}
	return r.Command, p.forget(name)
}

func (p processes) forget(name string) error { return os.RemoveAll(p.file(name)) }

// birth returns the boot and the clock tick in which a process began, or os.ErrProcessDone.
func birth(pid int) (string, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", err
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return "", os.ErrProcessDone
	} else if err != nil {
		return "", err
	}
	// The program's name comes in parentheses and may hold anything, so count from its end.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	state, threads, started := fields[0], fields[17], fields[19]
	if state == "Z" && threads == "1" {
		return "", os.ErrProcessDone
	}
	return strings.TrimSpace(string(boot)) + "/" + started, nil
}
