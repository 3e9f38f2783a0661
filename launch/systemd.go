package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/volkit/volkit/internal/atomicfile"
	"github.com/volkit/volkit/internal/scrub"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

const unitDir = "/etc/systemd/system"

// HasSystemd reports whether systemd runs this machine.
func HasSystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// RunLine returns the words with which a supervisor starts a process. volkit is the path of that command.
func RunLine(volkit string, p node.AddedProcess) []string {
	words := []string{volkit}
	if p.Root != node.DefaultRoot {
		words = append(words, "--root", p.Root)
	}
	words = append(words, "drivers", "run", p.Name)
	if p.Role != "" {
		words = append(words, "--role", string(p.Role))
	}
	return words
}

// Unit returns the name of a process's systemd unit.
func Unit(p node.AddedProcess) string { return instance(p.Root, p.Name, p.Role) + ".service" }

// unitWord quotes text for a unit, where "%" starts a specifier. Go's escapes are systemd's too.
func unitWord(text string) string { return strings.ReplaceAll(strconv.Quote(text), "%", "%%") }

func unitText(volkit string, p node.AddedProcess) string {
	words := []string{unitWord(volkit)}
	for _, word := range RunLine(volkit, p)[1:] {
		words = append(words, strings.ReplaceAll(unitWord(word), "$", "$$"))
	}
	// Before the agent at boot, and so after its dependents at shutdown. Docker itself comes after the agent.
	order := "Before=volkit.service"
	if p.Image != "" && p.Engine != "podman" {
		order = "After=docker.service"
	}
	return fmt.Sprintf(`# Written by "volkit drivers add", and removed by "volkit drivers rm". Put changes in a drop-in.

[Unit]
Description=volkit CSI driver %s (%v)
Wants=network-online.target
After=network-online.target
%s
RequiresMountsFor=%s
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=%s
# Stop the driver alone: its FUSE helpers serve mounts that must outlive it.
KillMode=process
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
`, p.Name, p.Role, order, unitWord(p.Root), strings.Join(words, " "))
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("systemctl %s: %w: %s", args[0], cmp.Or(ctx.Err(), err), strings.TrimSpace(string(out)))
	}
	return strings.TrimSpace(string(out)), nil
}

// StartRequest describes a unit to install and start.
type StartRequest struct {
	Process node.AddedProcess
	// Volkit is the absolute path of the volkit command.
	Volkit string
	// Restart ends a process that is running, as after a change to its record.
	Restart bool
}

// Start installs, enables and starts a process's unit, and returns once the driver's Probe says that it is ready.
// Otherwise its error has the driver's last output, without the environment file's values.
// A process that exits is disabled again, and one that is only slow is left running.
func Start(ctx context.Context, client *node.Client, req StartRequest) (node.DriverStatus, error) {
	p, unit := req.Process, Unit(req.Process)
	if err := atomicfile.Write(filepath.Join(unitDir, unit), []byte(unitText(req.Volkit, p))); err != nil {
		return node.DriverStatus{}, err
	}
	if err := os.Chmod(filepath.Join(unitDir, unit), 0o644); err != nil { //nolint:gosec // systemd warns of a unit that not all can read.
		return node.DriverStatus{}, err
	}
	began := time.Now()
	verb := "start"
	if req.Restart {
		verb = "restart"
	}
	for _, step := range [][]string{{"daemon-reload"}, {"enable", unit}, {verb, unit}} {
		if _, err := systemctl(ctx, step...); err != nil {
			return node.DriverStatus{}, err
		}
	}
	status, err := awaitReady(ctx, client, p)
	if err == nil {
		return status, nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reportTimeout)
	defer cancel()
	failure := fmt.Errorf("driver %q %w; its last output, from journalctl -u %s:\n%s", p.Name, err, unit, lastOutput(ctx, p, began))
	if errors.Is(err, errExited) {
		_, err := systemctl(ctx, "disable", "--now", "--no-reload", unit) // or it would try every two seconds for good
		return status, errors.Join(failure, err)
	}
	return status, failure
}

// reportTimeout bounds what follows a failure, for which the caller's own time may have run out.
const reportTimeout = 2 * time.Minute

var errExited = errors.New("has exited, and its unit is disabled")

// awaitReady polls, as CSI offers no other way.
func awaitReady(ctx context.Context, client *node.Client, p node.AddedProcess) (status node.DriverStatus, _ error) {
	var firstRun string
	for {
		all, _ := client.Drivers(ctx) // another driver's record may be unreadable
		if i := slices.IndexFunc(all, func(s node.DriverStatus) bool { return s.Endpoint == p.Endpoint() }); i >= 0 {
			status = all[i]
		}
		switch status.Health {
		case node.DriverReady:
			return status, nil
		case node.DriverUnused:
			return status, fmt.Errorf("is running, and not used (%w): %s", volume.ErrConflict, status.Error)
		}
		run, err := systemctl(ctx, "show", "--property=MainPID", "--value", Unit(p))
		firstRun = cmp.Or(firstRun, run)
		if err == nil && (run == "0" || run != firstRun) {
			return status, errExited
		}
		select {
		case <-ctx.Done():
			return status, fmt.Errorf("is running, and not ready (%s): %w", status.Error, ctx.Err())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func lastOutput(ctx context.Context, p node.AddedProcess, since time.Time) string {
	_ = exec.CommandContext(ctx, "journalctl", "--sync").Run()
	args := []string{"--unit", Unit(p), "--since", fmt.Sprint("@", since.Unix()), "--lines", "20", "--output", "cat", "--merge", "--no-pager", "--quiet"}
	out, err := exec.CommandContext(ctx, "journalctl", args...).CombinedOutput() //nolint:gosec // The name is ours.
	if err != nil {
		out = fmt.Appendf(out, "(journalctl: %v)", err)
	}
	environment, _ := readEnvFile(p.EnvFile)
	secret := volume.Secret{}
	for _, entry := range environment {
		key, value, _ := strings.Cut(entry, "=")
		secret[key] = value
	}
	var hidden scrub.List
	hidden.Secrets(secret)
	return hidden.Error(errors.New(strings.TrimSpace(string(out)))).Error()
}

// Stop stops and removes the units that Start has installed for the processes of a name under a root. It reports whether there were any.
func Stop(ctx context.Context, root, name string) (found bool, _ error) {
	for _, role := range []node.Role{"", node.RoleNode, node.RoleController} {
		unit := instance(root, name, role) + ".service"
		path := filepath.Join(unitDir, unit)
		if _, err := os.Lstat(path); err != nil || strings.Contains(name, "/") {
			continue
		}
		found = true
		if _, err := systemctl(ctx, "disable", "--now", unit); err != nil {
			return found, err
		}
		if err := os.Remove(path); err != nil {
			return found, err
		}
	}
	if !found {
		return false, nil
	}
	_, err := systemctl(ctx, "daemon-reload")
	return true, err
}
