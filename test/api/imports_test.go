package api

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const module = "github.com/volkit/volkit/"

// layers lists, for each tree, the others that it may import.
var layers = map[string][]string{
	"mount":      {},
	"capability": {},
	"volume":     {"mount", "capability"},
	"registry":   {"mount", "capability", "volume"},
	"csi":        {"mount", "capability", "volume"},
	"manager":    {"mount", "capability", "volume", "registry"},
	"node":       {"mount", "capability", "volume", "registry", "csi", "manager"},
	"archive":    {"mount", "capability", "volume"},
	"transfer":   {"mount", "capability", "volume", "registry", "csi", "manager", "node", "archive"},
	"launch":     {"mount", "capability", "volume", "registry", "csi", "manager", "node"},
	"internal":   {"mount", "capability", "volume"},
}

// confined lists who may link each heavy dependency, directly or not. Programs and the other modules may link any.
var confined = map[string][]string{
	"google.golang.org":                      {"csi", "node", "transfer", "launch"},
	"github.com/container-storage-interface": {"csi", "node", "transfer", "launch"},
	"go.etcd.io/bbolt":                       {"internal/store", "manager", "csi/csiserve", "node", "transfer", "launch"},
	"go.yaml.in":                             {"volume/manifest", "node", "transfer", "launch"},
	"github.com/prometheus":                  {"manager/metrics", "node", "transfer", "launch"},
	"github.com/fsnotify":                    {"internal/pathwatch", "csi/prober", "node", "transfer", "launch"},
	"github.com/moby/go-archive":             {"archive", "transfer"},
	"github.com/klauspost":                   {"archive", "transfer"},
	"go.opentelemetry.io":                    {},
	"github.com/spf13":                       {},
	"k8s.io/api":                             {},
	"k8s.io/apimachinery":                    {},
	"k8s.io/client-go":                       {},
	"sigs.k8s.io":                            {},
	"testing":                                {"mount/mounttest", "volume/volumetest", "csi/csitest", "internal/nfstest", "internal/script"},
}

func TestImportsFollowTheLayers(t *testing.T) {
	direct := map[string][]string{}
	for dir, files := range sources(t) {
		for _, file := range files {
			for _, spec := range file.Imports {
				path, _ := strconv.Unquote(spec.Path.Value)
				direct[dir] = append(direct[dir], path)
			}
		}
	}
	for dir := range direct {
		tree, _, _ := strings.Cut(dir, "/")
		allowed, library := layers[tree]
		assert.True(t, library || under(dir, "cmd", "examples", "kube", "bench", "test", "docs"), "%s has no layer", dir)
		linked := slices.Clone(direct[dir])
		for i := 0; i < len(linked); i++ {
			path := linked[i]
			assert.False(t, path == "C" || under(path, "k8s.io/kubernetes"), "%s links %s", dir, path)
			if ours, ok := strings.CutPrefix(path, module); ok && library {
				assert.True(t, under(ours, tree, "internal") || under(ours, allowed...), "%s links %s, which is above it", dir, ours)
				assert.False(t, under(dir, "manager", "registry") && strings.HasPrefix(ours, "volume/"), "%s knows %s by name", dir, ours)
				for _, next := range direct[ours] {
					if !slices.Contains(linked, next) {
						linked = append(linked, next)
					}
				}
			}
			for dependency, users := range confined {
				assert.False(t, library && under(path, dependency) && !under(dir, users...), "%s links %s", dir, path)
			}
		}
	}
}
