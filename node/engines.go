package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/volkit/volkit/internal/engine"
	"github.com/volkit/volkit/internal/socket"
)

// checkEngines looks at how Docker and Podman would reach this root, if it has ever served them.
func (c checkup) checkEngines(ctx context.Context) (found []Finding) {
	path, err := os.Readlink(filepath.Join(c.n.cfg.Root, engine.SocketLink))
	hasDocker, hasPodman := installed("dockerd"), installed("podman")
	if err != nil {
		if hasDocker || hasPodman {
			found = append(found, fine("engines", "Docker and Podman are not served; `volkit agent --docker` would"))
		}
		return found
	}
	conn, err := socket.Dial(ctx, path)
	if err != nil {
		remedy := fmt.Sprintf("run %s or, if they need it no more, remove %s", c.commandLine("agent --docker="+shell(path)), shell(filepath.Join(c.n.cfg.Root, engine.SocketLink)))
		found = append(found, Finding{"engines", LevelProblem, "nothing serves Docker and Podman at " + path, remedy})
	} else {
		_ = conn.Close()
	}
	if hasDocker {
		found = append(found, checkDocker(path))
	}
	if hasPodman {
		found = append(found, checkPodman(path))
	}
	return found
}

func installed(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// checkDocker follows Docker's search for plugins.
func checkDocker(path string) Finding {
	if filepath.Dir(path) == filepath.Dir(engine.DefaultSocket) && filepath.Ext(path) == ".sock" {
		return fine("docker", "Docker finds the driver %s", strings.TrimSuffix(filepath.Base(path), ".sock"))
	}
	for _, pattern := range []string{"/etc/docker/plugins/*.*", "/usr/lib/docker/plugins/*.*"} {
		files, _ := filepath.Glob(pattern)
		for _, file := range files {
			if text, _ := os.ReadFile(file); strings.Contains(string(text), "unix://"+path) {
				return fine("docker", "Docker finds the driver through %s", file)
			}
		}
	}
	return Finding{"docker", LevelWarning, "Docker does not look for a driver at " + path, "write unix://" + path + " in /etc/docker/plugins/volkit.spec"}
}

// podmanConfig is the part of containers.conf that concerns a volume plugin.
type podmanConfig struct {
	Engine struct {
		Plugins map[string]string `toml:"volume_plugins"`
		Timeout *int              `toml:"volume_plugin_timeout"`
	}
}

// leastPodmanTimeout is in seconds. Podman's default is 5, and 0 means none.
const leastPodmanTimeout = 30

func checkPodman(path string) Finding {
	files, _ := filepath.Glob("/etc/containers/containers.conf.d/*.conf")
	files = append([]string{"/usr/share/containers/containers.conf", "/etc/containers/containers.conf"}, files...)
	if only := os.Getenv("CONTAINERS_CONF"); only != "" {
		files = []string{only}
	}
	var config podmanConfig
	for _, file := range files { // each overrides the ones before
		if _, err := toml.DecodeFile(file, &config); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Finding{"podman", LevelWarning, fmt.Sprintf("cannot read %s: %v", file, err), "mend it"}
		}
	}
	timeout := config.Engine.Timeout
	switch {
	case !slices.Contains(slices.Collect(maps.Values(config.Engine.Plugins)), path):
		return Finding{"podman", LevelWarning, "Podman does not know the driver", fmt.Sprintf("put volkit = %q under [engine.volume_plugins] in /etc/containers/containers.conf", path)}
	case timeout == nil || *timeout > 0 && *timeout < leastPodmanTimeout:
		return Finding{"podman", LevelWarning, "Podman gives up on a create or a mount within seconds", "put volume_plugin_timeout = 120 under [engine] in /etc/containers/containers.conf"}
	}
	return fine("podman", "Podman knows the driver, and waits for it")
}
