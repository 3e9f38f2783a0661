package node

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/volkit/volkit/internal/atomicfile"
	"github.com/volkit/volkit/internal/limit"
	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/manager"
)

// Role says which of CSI's services a driver's process serves. The zero value is both.
type Role string

// The halves of a split driver.
const (
	RoleNode       Role = "node"
	RoleController Role = "controller"
)

// String is "all" for the zero value.
func (r Role) String() string { return cmp.Or(string(r), "all") }

// DriverProcess says how to start one process of a CSI driver. Package launch does that.
type DriverProcess struct {
	// Name is the user's own for it, and also that of its class: up to 40 letters, digits, ".", "_" and "-".
	Name string `json:"name"`
	// Role, if set, pairs it with the process that has the other role and reports the same driver name.
	Role Role `json:"role,omitempty"`
	// Args are the program and its arguments or, with an Image, what follows that image's entry point.
	// In each, {endpoint}, {node}, {root} and {state} are filled in.
	Args []string `json:"args"`
	// EnvFile is the absolute path of a file of KEY=VALUE lines, which is read at each start. Nothing of it is stored.
	EnvFile string `json:"envFile,omitempty"`
	// Image, if set, has the process run in a container. Engine is "podman" or "docker", or empty for whichever has the image.
	Image  string `json:"image,omitempty"`
	Engine string `json:"engine,omitempty"`
	// NodeName is for {node}. It defaults to the host's name at each start.
	NodeName string `json:"nodeName,omitempty"`
}

// AddedProcess is a DriverProcess that a root has on record.
type AddedProcess struct {
	DriverProcess
	// Driver is the name that it has reported, or empty if it has not answered yet.
	Driver string `json:"driver,omitempty"`
	// Root is the node's directory.
	Root string `json:"-"`
}

const (
	processesDir   = "csi"
	processVersion = 1
	maxArgs        = 64 << 10
)

func (p AddedProcess) dir() string  { return filepath.Join(p.Root, processesDir, p.Name) }
func (p AddedProcess) file() string { return filepath.Join(p.dir(), p.Role.String()+".json") }

// Socket is the path at which the process is to listen.
func (p AddedProcess) Socket() string { return filepath.Join(p.dir(), p.Role.String()+".sock") }

// Endpoint is Socket as drivers take it.
func (p AddedProcess) Endpoint() string { return "unix://" + p.Socket() }

// StateDir is a directory for the driver's own use, which the processes of one name share.
func (p AddedProcess) StateDir() string { return filepath.Join(p.dir(), "state") }

var processName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]{0,39}$`)

func (p AddedProcess) validate() error {
	_, socketErr := socket.Path(p.Endpoint())
	textErr := limit.Text("arguments", maxArgs, append([]string{p.EnvFile, p.Image, p.NodeName}, p.Args...)...)
	switch {
	case !processName.MatchString(p.Name):
		return verdict.Invalidf(`%.64q cannot name a driver: use up to 40 letters, digits, ".", "_" and "-"`, p.Name)
	case !slices.Contains([]Role{"", RoleNode, RoleController}, p.Role):
		return verdict.Invalidf("the role is node or controller, or none for a process that is both; not %.64q", string(p.Role))
	case p.Image == "" && (len(p.Args) == 0 || p.Args[0] == ""):
		return verdict.Invalidf("give the driver's program and its arguments, or an image")
	case strings.HasPrefix(p.Image, "-"):
		return verdict.Invalidf("%.64q is no image's name", p.Image)
	case p.Engine != "" && (p.Image == "" || p.Engine != "podman" && p.Engine != "docker"):
		return verdict.Invalidf("the engine is podman or docker, and goes with an image")
	case p.EnvFile != "" && !filepath.IsAbs(p.EnvFile):
		return verdict.Invalidf("the path of the environment file must be absolute")
	case textErr != nil:
		return verdict.Invalidf("%w", textErr)
	case socketErr != nil:
		return verdict.Invalidf("the path of the driver's socket, %s, would be too long: use a shorter name or root", p.Socket())
	}
	return nil
}

// processRecord is the content of a process's file.
type processRecord struct {
	Version int `json:"version"`
	AddedProcess
}

func (p AddedProcess) save() error {
	data, err := json.MarshalIndent(processRecord{processVersion, p}, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(p.StateDir(), 0o700); err != nil {
		return err
	}
	if err := atomicfile.Write(p.file(), append(data, '\n')); err != nil {
		return err
	}
	return errors.Join(atomicfile.SyncDir(filepath.Dir(p.dir())), atomicfile.SyncDir(p.Root))
}

// readProcesses returns those that it can read, in order of name, and an error for the others.
func readProcesses(root string) (all []AddedProcess, err error) {
	entries, err := os.ReadDir(filepath.Join(root, processesDir))
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return nil, nil // the name may be the user's own, for a socket
	}
	for _, entry := range entries {
		for _, role := range []Role{"", RoleNode, RoleController} {
			p, readErr := readProcess(AddedProcess{Root: root, DriverProcess: DriverProcess{Name: entry.Name(), Role: role}})
			if readErr == nil {
				all = append(all, p)
			} else if entry.IsDir() && !errors.Is(readErr, fs.ErrNotExist) {
				err = errors.Join(err, readErr)
			}
		}
	}
	return all, err
}

// readProcess fills in a process that has only its root, name and role.
func readProcess(p AddedProcess) (AddedProcess, error) {
	data, err := os.ReadFile(p.file())
	if err != nil {
		return p, err
	}
	record := processRecord{AddedProcess: p}
	err = json.Unmarshal(data, &record)
	switch {
	case record.Version > processVersion:
		return p, verdict.Refusef(manager.ErrVersion, "%s has format %d; upgrade", p.file(), record.Version)
	case err != nil || record.Version < 1 || record.file() != p.file() || record.validate() != nil:
		return p, fmt.Errorf("%s is unreadable: add the driver again", p.file())
	}
	return record.AddedProcess, nil
}

// DriverProcesses returns those of a name that AddDriver has recorded, or volume.ErrNotFound.
// It neither takes the root nor asks its agent, as a driver must be able to start before either is free.
func (c *Client) DriverProcesses(name string) ([]AddedProcess, error) {
	root, err := c.Root()
	if err != nil {
		return nil, err
	}
	all, err := readProcesses(root)
	var names []string
	var found []AddedProcess
	for _, p := range all {
		names = append(names, p.Name)
		if p.Name == name {
			found = append(found, p)
		}
	}
	if len(found) == 0 {
		return nil, cmp.Or(err, notFound("driver", name, names))
	}
	return found, nil
}

// Root returns the absolute path of the client's root, without symbolic links.
func (c *Client) Root() (string, error) {
	if c.node != nil {
		return c.node.cfg.Root, nil
	}
	return rootOf(c.cfg)
}
