package params

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	// hostKeys are those by which drivers name a server and a place on it, outermost first.
	// Any other key, such as onDelete, may differ between two classes that share their directories.
	hostKeys = []string{"server", "source", "clusterid", "fsname", "filesystemid", "storageaccount", "bucket", "containername", "share", "sharename", "basepath"}
	// pathKey matches a key whose value is a path, as against a tag or a description.
	pathKey = regexp.MustCompile(`dir|path|folder|^(share|sharename|source|bucket|containername)$`)
)

// Place is where a driver that fills in templates puts a volume, as far as the parameters tell. Its keys are in lower case.
type Place struct {
	host   map[string]string
	paths  map[string]string
	handle string
}

// PlaceOf returns the place of a volume from the parameters that were sent, and its handle if it has one yet.
func PlaceOf(sent map[string]string, handle string) Place {
	if _, hasMetadata := sent[prefix+"pvc/name"]; !hasMetadata {
		return Place{}
	}
	p := Place{host: map[string]string{}, paths: map[string]string{}, handle: handle}
	others := map[string]string{}
	for spelt, value := range sent {
		key := strings.ToLower(spelt)
		filled := fill(value, sent)
		if slices.Contains(hostKeys, key) {
			p.host[key] = filled
		}
		switch {
		case filled == value || isSecretKey(spelt):
		case pathKey.MatchString(key):
			p.paths[key] = filled
		default:
			others[key] = filled
		}
	}
	if server, named := p.host["server"]; named {
		p.host["server"] = strings.ToLower(server)
	}
	if len(p.paths) == 0 && len(others) > 0 {
		// These may be paths under keys that are not known, or only tags, which volumes of different names may have alike.
		p.paths = others
		p.paths[prefix+"pvc/name"] = claimID(sent)
	}
	return p
}

func claimID(sent map[string]string) string {
	return sent[prefix+"pvc/namespace"] + "/" + sent[prefix+"pvc/name"]
}

// fill fills in the templates of a value as a driver would. One that is not known is taken to depend on the claim.
func fill(value string, sent map[string]string) string {
	return template.ReplaceAllStringFunc(value, func(token string) string {
		token = strings.ToLower(strings.Trim(token, "${}. "))
		token = strings.Replace(token, ".metadata.", ".", 1)
		switch {
		case strings.HasPrefix(token, "pv."):
			return sent[prefix+"pv/name"]
		case token == "pvc.name":
			return sent[prefix+"pvc/name"]
		case token == "pvc.namespace":
			return sent[prefix+"pvc/namespace"]
		}
		return claimID(sent)
	})
}

// IsZero reports whether no template decides the place, which then overlaps none.
func (p Place) IsZero() bool { return len(p.paths) == 0 }

// Overlaps reports whether two volumes of one driver may have one directory, or one's may be within the other's.
func (p Place) Overlaps(other Place) bool {
	var base, otherBase string
	for _, key := range hostKeys {
		if p.host[key] != "" && other.host[key] != "" { // a default may be anything
			base = path.Join(base, p.host[key])
			otherBase = path.Join(otherBase, other.host[key])
		}
	}
	if base == otherBase && (p.isNamedBy(other.handle) || other.isNamedBy(p.handle)) {
		return true
	}
	compared := false
	for key, dir := range p.paths {
		otherDir, has := other.paths[key]
		if has && !nested(path.Join("/", base, dir), path.Join("/", otherBase, otherDir)) {
			return false
		}
		compared = compared || has
	}
	return compared
}

// isNamedBy reports whether a handle of the form server#share#directory#name has p's directory.
// That of an adopted volume may lead elsewhere than its parameters do.
func (p Place) isNamedBy(handle string) bool {
	fields := strings.Split(handle, "#")
	return len(fields) > 2 && slices.Contains(slices.Collect(maps.Values(p.paths)), fields[2])
}

func nested(a, b string) bool {
	return strings.HasPrefix(a+"/", b+"/") || strings.HasPrefix(b+"/", a+"/")
}
