package params

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

var (
	// template matches what a driver fills in from the create metadata, such as ${pvc.metadata.name} or ${.PVC.name}.
	template = regexp.MustCompile(`\$\{[^}]+\}`)
	// plainName is a name that stays one word in whatever path or handle a driver builds from it.
	plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
)

// Templated returns the first key whose value holds a template for the driver, or "".
func Templated(parameters map[string]string) string {
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		if !isSecretKey(key) && template.MatchString(parameters[key]) {
			return key
		}
	}
	return ""
}

// HasTemplate reports whether text holds a template for the driver.
func HasTemplate(text string) bool { return template.MatchString(text) }

// isSecretKey reports whether key is a legacy name of a secret. Those reach the driver, but their templates are ours to fill.
func isSecretKey(key string) bool {
	return slices.ContainsFunc(volumePairs, func(p pair) bool { return p.legacy != "" && strings.HasPrefix(key, p.legacy) })
}

// Unfilled returns the key of a template among parameters that were sent without the create metadata, or "".
func Unfilled(sent map[string]string) string {
	for key := range sent {
		if strings.HasPrefix(key, prefix) { // only the metadata is sent under it
			return ""
		}
	}
	return Templated(sent)
}

// addMetadata adds the keys of the sidecars' --extra-create-metadata, if they were asked for or a template needs them.
func (s scope) addMetadata(parameters map[string]string) error {
	templated := Templated(parameters)
	if templated == "" && !s.Metadata {
		return nil
	}
	for _, name := range []string{s.Name, s.Namespace} {
		if templated != "" && !plainName.MatchString(name) {
			return fmt.Errorf(`parameter %q has the driver build a path from the name %.128q: use only letters, digits and inner "._-"`, templated, name)
		}
	}
	parameters[prefix+s.object+"/name"] = s.Object
	parameters[prefix+s.claim+"/name"] = s.Name
	parameters[prefix+s.claim+"/namespace"] = s.Namespace
	return nil
}

// ForSuccessor returns sent parameters as they are to be sent for a volume named object, which exists beside
// the first for a while. It gets a claim's name of its own wherever a template might give both one directory.
func ForSuccessor(sent map[string]string, object string) map[string]string {
	next := maps.Clone(sent)
	if _, hasMetadata := sent[prefix+"pv/name"]; !hasMetadata {
		return next
	}
	next[prefix+"pv/name"] = object
	if Templated(sent) != "" {
		name := strings.TrimSuffix(sent[prefix+"pvc/name"], "-"+sent[prefix+"pv/name"])
		next[prefix+"pvc/name"] = name + "-" + object
	}
	return next
}
