package image

import (
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/volkit/volkit/internal/limit"
	"github.com/volkit/volkit/internal/quantity"
	"github.com/volkit/volkit/internal/suggest"
	"github.com/volkit/volkit/internal/verdict"
)

// The parameters of a class.
const (
	// ParameterDir is an absolute path. The class's images are kept beneath it, on whatever disk that is.
	ParameterDir = "dir"
	// ParameterPoolSize is a size such as "100Gi". The class's images are kept in an xfs file of that size.
	ParameterPoolSize = "poolSize"
	// ParameterReserve is "true" for volumes that have all their room from the start.
	ParameterReserve = "reserve"
)

// maxDir leaves room in a path for what the plugin puts beneath it.
const maxDir = 2048

// class is what a storage class asks of the plugin.
type class struct {
	name     string
	dir      string
	poolSize int64
	reserve  bool
}

func parseClass(name string, parameters map[string]string) (class, error) {
	c := class{name: name}
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		if err := c.set(key, parameters[key]); err != nil {
			return class{}, err
		}
	}
	return c, nil
}

func (c *class) set(key, value string) (err error) {
	switch {
	case key == ParameterDir:
		if limit.Text(key, maxDir, value) != nil || !filepath.IsAbs(value) {
			return verdict.Invalidf("the parameter dir must be an absolute path of at most %d bytes, such as /mnt/disk/volumes", maxDir)
		}
		c.dir = filepath.Clean(value)
	case key == ParameterPoolSize:
		c.poolSize, err = parsePoolSize(value)
	case key == ParameterReserve:
		c.reserve, err = strconv.ParseBool(value)
		if err != nil {
			return verdict.Invalidf(`the parameter reserve must be "true" or "false"`)
		}
	case !addedByKubernetes(key) && !isFSTypeKey(key):
		known := []string{ParameterDir, ParameterPoolSize, ParameterReserve, "fsType"}
		return verdict.Invalidf("unknown parameter %.64q: %s", key, suggest.Hint(key, known, "remove it; there are dir, poolSize, reserve and fsType"))
	}
	return err
}

func parsePoolSize(text string) (int64, error) {
	size, err := quantity.Parse(text)
	if err != nil {
		return 0, verdict.Invalidf("the parameter poolSize: %v", err)
	}
	if size < minXFSSize {
		return 0, verdict.Invalidf("the parameter poolSize is %d bytes, and a pool needs at least 300Mi: give a unit, as in 100Gi", size)
	}
	return roundUp(size)
}

// poolID is empty for a class with no pool. Over CSI a class has no name, so all with one dir share a pool.
func (c class) poolID() string {
	if c.poolSize == 0 {
		return ""
	}
	return pools.id(c.poolName())
}

func (c class) poolName() string { return strconv.Quote(c.dir) + " " + c.name }
