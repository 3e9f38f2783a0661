// Package process tells whether a process is still there, for one that is not its parent. It needs Linux's /proc.
package process

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// ID names one process for good, whatever it executes. Its number alone would pass to another.
type ID struct {
	Boot string `json:"boot"`
	// Namespace is that in which it has the number PID.
	Namespace string `json:"namespace"`
	PID       int    `json:"pid"`
	// Start is the clock tick in which it began.
	Start string `json:"start"`
}

// hostNamespace is the kernel's fixed name for the one from which every process can be seen.
const hostNamespace = "pid:[4026531836]"

// Identify names a process of the caller's namespace. One that has ended gives os.ErrProcessDone.
func Identify(pid int) (ID, error) {
	id, err := here()
	if err != nil {
		return ID{}, err
	}
	id.PID = pid
	id.Start, err = startOf(pid)
	return id, err
}

// here returns the part of an ID that the caller shares with its children.
func here() (ID, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return ID{}, err
	}
	namespace, err := os.Readlink("/proc/self/ns/pid")
	return ID{Boot: strings.TrimSpace(string(boot)), Namespace: namespace}, err
}

// Gone reports whether the process is known to have ended.
func (id ID) Gone() bool {
	own, err := here()
	switch {
	case err != nil:
		return false
	case own.Boot != id.Boot:
		return true
	case own.Namespace == id.Namespace:
		start, err := startOf(id.PID)
		return errors.Is(err, os.ErrProcessDone) || err == nil && start != id.Start
	case own.Namespace == hostNamespace: // where it has another number
		return none(id.mayBe)
	}
	return false
}

func (id ID) mayBe(pid int) bool {
	if start, _ := startOf(pid); start != id.Start {
		return false
	}
	namespace, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", pid))
	return err != nil || namespace == id.Namespace
}

// NoneHas reports whether no process in sight has a variable, given as NAME=VALUE, in the environment that it was executed with.
func NoneHas(variable string) bool {
	return none(func(pid int) bool {
		environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // it may have ended
		return slices.Contains(strings.Split(string(environment), "\x00"), variable)
	})
}

func none(matches func(pid int) bool) bool {
	entries, err := os.ReadDir("/proc")
	return err == nil && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		pid, err := strconv.Atoi(entry.Name())
		return err == nil && matches(pid)
	})
}

// The fields of /proc/PID/stat, counted from the one after the program's name.
const (
	stateField   = 0
	threadsField = 17
	startField   = 19
)

func startOf(pid int) (string, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return "", os.ErrProcessDone
	}
	if err != nil {
		return "", err
	}
	// The name comes in parentheses, and may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	switch {
	case len(fields) <= startField:
		return "", fmt.Errorf("the status of process %d is unreadable", pid)
	case fields[stateField] == "Z" && fields[threadsField] == "1": // other threads can outlive the first
		return "", os.ErrProcessDone
	}
	return fields[startField], nil
}
