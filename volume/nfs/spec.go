package nfs

import (
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/mount"
	"github.com/volkit/volkit/volume"
)

// Name is the plugin's name, and the Driver of its specs.
const Name = "volkit/nfs"

// Options says how to mount an export. The zero value has the mount helper's defaults.
type Options struct {
	// MountOptions are those of nfs(5), such as "nfsvers=4.1" or "hard,noatime".
	MountOptions []string
	ReadOnly     bool
}

// Spec returns the spec of the export at the absolute path on server, which is a host name or an
// IP address. An IPv6 address may come with or without brackets.
func Spec(server, path string, opts Options) *volume.Spec {
	if strings.Contains(server, ":") && !strings.HasPrefix(server, "[") {
		server = "[" + server + "]"
	}
	return &volume.Spec{Driver: Name, Handle: server + ":" + path, MountOptions: slices.Clone(opts.MountOptions), ReadOnly: opts.ReadOnly}
}

var (
	hostName = regexp.MustCompile(`^\w[\w.-]{0,253}$`)
	// Quotes protect a comma only in SELinux's options: the kernel splits the others at any comma.
	oneOption = regexp.MustCompile(`^(\w[\w.-]*(=[\w.:/@%+=\[\]-]*)?|(fs|def|root)?context="[\w.:,-]+")$`)
)

// parse returns the one spelling of the spec's export, which is also what the mount helper takes.
func parse(spec *volume.Spec) (string, error) {
	if err := spec.Validate(); err != nil {
		return "", err
	}
	server, dir, found := strings.Cut(spec.Handle, ":/")
	server, ok := parseServer(server)
	switch {
	case spec.Driver != Name:
		return "", verdict.Invalidf("the spec is for %q, not %s", spec.Driver, Name)
	case !found || strings.ContainsFunc(dir, unicode.IsControl):
		return "", verdict.Invalidf(`the handle %q must be "server:/path", without control characters`, spec.Handle)
	case !ok:
		return "", verdict.Invalidf(`the server in %q must be one host name or IP address: a port goes in the mount option "port"`, spec.Handle)
	case spec.Block:
		return "", verdict.Invalidf("an NFS export cannot be a block device")
	case len(spec.Attributes) > 0:
		return "", verdict.Invalidf("an NFS volume takes no attributes: the handle names the server and the path")
	case spec.FSType != "" && spec.FSType != fsType:
		return "", verdict.Invalidf(`the filesystem type must be empty or %q: a version goes in the mount option "nfsvers"`, fsType)
	}
	return server + ":" + path.Clean("/"+dir), checkOptions(spec.MountOptions)
}

func parseServer(server string) (string, bool) {
	bare := server
	if strings.HasPrefix(server, "[") && strings.HasSuffix(server, "]") {
		bare = server[1 : len(server)-1]
	}
	if addr, err := netip.ParseAddr(bare); err == nil && addr.Is6() {
		return "[" + addr.String() + "]", addr.Zone() == "" || hostName.MatchString(addr.Zone())
	}
	return strings.ToLower(server), hostName.MatchString(server)
}

func checkOptions(options []string) error {
	for i, item := range options {
		for _, option := range mount.SplitOptions([]string{item}) {
			if !oneOption.MatchString(option) {
				return verdict.Invalidf(`mount option %d must be "name" or "name=value", or several joined by commas, without a space, quote or leading dash`, i+1)
			}
			if option == "bg" {
				return verdict.Invalidf(`mount option %d has "bg", which lets the helper report success before it has mounted: remove it`, i+1)
			}
		}
	}
	return nil
}
