package docker

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/volkit/volkit/internal/quantity"
	"github.com/volkit/volkit/internal/suggest"
	"github.com/volkit/volkit/node"
)

// The labels that keep the options uid and gid.
const (
	uidLabel = "docker.uid"
	gidLabel = "docker.gid"
)

var optionNames = []string{"size", "class", "from-snapshot", "from-volume", "uid", "gid", "labels", "label.KEY"}

func parseOptions(name string, options map[string]string) (node.CreateRequest, error) {
	req := node.CreateRequest{Volume: name, Filesystem: true, Labelled: &node.Labelled{Labels: map[string]string{}}}
	for _, key := range slices.Sorted(maps.Keys(options)) {
		if err := setOption(&req, key, options[key]); err != nil {
			return req, err
		}
	}
	return req, nil
}

// setOption takes any letter case, as Podman repeats some options in capitals.
func setOption(req *node.CreateRequest, key, value string) (err error) {
	if label, ok := strings.CutPrefix(key, "label."); ok {
		req.Labels[label] = value
		return nil
	}
	switch strings.ToLower(key) {
	case "size":
		req.Size, err = parseSize(value)
	case "class":
		req.Class = value
	case "from-snapshot":
		req.FromSnapshot = value
	case "from-volume":
		req.FromVolume = value
	case "uid":
		req.Labels[uidLabel], err = parseID(value)
	case "gid":
		req.Labels[gidLabel], err = parseID(value)
	case "label", "labels":
		for pair := range strings.SplitSeq(value, ",") {
			label, text, _ := strings.Cut(strings.TrimSpace(pair), "=")
			req.Labels[label] = text
		}
	case "o":
		return setPodmanOptions(req, value)
	default:
		valid := "the options are " + strings.Join(optionNames, ", ")
		if near := suggest.Nearest(key, optionNames); near != "" {
			valid = fmt.Sprintf("did you mean %q? %s", near, valid)
		}
		return fmt.Errorf("unknown option %.64q: %s", key, valid)
	}
	if value == "" { // an unset variable must not give an empty volume in place of a copy
		return fmt.Errorf("the option %s is empty", key)
	}
	if err != nil {
		return fmt.Errorf("the option %s: %w", key, err)
	}
	return nil
}

// setPodmanOptions reads "-o o=timeout=30,uid=7", which Podman acts on and also passes along.
func setPodmanOptions(req *node.CreateRequest, list string) error {
	for option := range strings.SplitSeq(list, ",") {
		key, value, _ := strings.Cut(option, "=")
		if key == "timeout" {
			continue
		}
		if key == "o" {
			key = option
		}
		if err := setOption(req, key, value); err != nil {
			return err
		}
	}
	return nil
}

var dockerSize = regexp.MustCompile(`(?i)^([0-9.]+) ?(?:([kmgtp])i?)?b?$`)

// parseSize takes every unit for a power of 1024, as Docker does.
func parseSize(text string) (int64, error) {
	parts := dockerSize.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return 0, fmt.Errorf("%.64q is no size: write one such as 10G, 512m or 10Gi", text)
	}
	if parts[2] != "" {
		return quantity.Parse(parts[1] + strings.ToUpper(parts[2]) + "i")
	}
	size, err := quantity.Parse(parts[1])
	if err == nil && size < 1<<20 {
		return 0, fmt.Errorf("%s would be bytes: add a unit, as in %[1]sG", parts[1])
	}
	return size, err
}

func parseID(text string) (string, error) {
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return "", fmt.Errorf("%.64q is no id: give the number that the host sees", text)
	}
	return strconv.FormatUint(id, 10), nil
}
