package launch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

// Check says why a process could not start on this machine, as far as can be told without starting it.
// It returns the process with absolute paths, which mean the same to a supervisor.
func Check(p node.DriverProcess) (node.DriverProcess, error) {
	var err error
	if p.EnvFile != "" {
		p.EnvFile, err = filepath.Abs(p.EnvFile)
	}
	if err == nil {
		_, err = readEnvFile(p.EnvFile)
	}
	switch {
	case err != nil:
		return p, err
	case p.Image != "":
		_, err = installedEngines(p.Engine)
		return p, err
	case len(p.Args) == 0 || strings.Contains(p.Args[0], "{"):
		return p, nil
	}
	program, err := exec.LookPath(p.Args[0])
	if err != nil {
		return p, verdict.Invalidf("%w; give the path of the driver's program", err)
	}
	p.Args = slices.Clone(p.Args)
	p.Args[0], err = filepath.Abs(program)
	return p, err
}

// Exec replaces this program with a driver's process, or with the engine's client that runs its container.
// The process has its endpoint in $CSI_ENDPOINT too. Exec returns only if it fails.
func Exec(ctx context.Context, p node.AddedProcess) error {
	environment, err := readEnvFile(p.EnvFile)
	if err != nil {
		return err
	}
	environment = append(environment, "CSI_ENDPOINT="+p.Endpoint())
	if err := os.MkdirAll(p.StateDir(), 0o700); err != nil {
		return err
	}
	if p.Image != "" {
		return execContainer(ctx, p, environment)
	}
	if err := freeSocket(ctx, p); err != nil {
		return err
	}
	return replaceWith(arguments(p), environment)
}

// arguments fills each in one pass, so that nothing in a path or a name is taken for another placeholder.
func arguments(p node.AddedProcess) []string {
	nodeName := volume.VolumeHost{NodeName: p.NodeName}.WithDefaults().NodeName
	fill := strings.NewReplacer("{endpoint}", p.Endpoint(), "{node}", nodeName, "{root}", p.Root, "{state}", p.StateDir())
	args := make([]string, len(p.Args))
	for i, arg := range p.Args {
		args[i] = fill.Replace(arg)
	}
	return args
}

// freeSocket removes what a killed process left, which not every driver does. Most would take a live one from under its owner.
func freeSocket(ctx context.Context, p node.AddedProcess) error {
	conn, err := socket.Dial(ctx, p.Socket())
	if err == nil {
		_ = conn.Close()
		return verdict.Refusef(volume.ErrConflict, "driver %q is running already, at %s: stop that first", p.Name, p.Socket())
	}
	if err := os.Remove(p.Socket()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// instance names a process among those of all roots, for its unit and its container.
func instance(root, name string, role node.Role) string {
	text := "volkit-driver-" + name
	if role != "" {
		text += "-" + string(role)
	}
	if root != node.DefaultRoot || strings.HasSuffix(name, "-node") || strings.HasSuffix(name, "-controller") {
		text += fmt.Sprintf("-%.4x", sha256.Sum256([]byte(root+"\x00"+name)))
	}
	return text
}
