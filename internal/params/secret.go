package params

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

// pair is the two keys that name one secret: stem+"name" and stem+"namespace",
// or in the legacy spelling, if there is one, legacy+"Name" and legacy+"Namespace".
type pair struct{ stem, legacy string }

func keysOf(pairs []pair) (keys []string) {
	for _, p := range pairs {
		keys = append(keys, p.stem+"name", p.stem+"namespace")
	}
	return keys
}

// resolve gives the zero Ref if neither key is set.
func (p pair) resolve(parameters map[string]string, s scope) (ref Ref, _ error) {
	name, err := p.key(parameters, "name", "Name")
	namespace, err2 := p.key(parameters, "namespace", "Namespace")
	switch {
	case err != nil || err2 != nil || name == "" && namespace == "":
		return Ref{}, cmp.Or(err, err2)
	case name == "":
		return Ref{}, fmt.Errorf("parameter %q is half of a pair: add %sname", namespace, p.stem)
	case namespace == "":
		return Ref{}, fmt.Errorf("parameter %q is half of a pair: add %snamespace", name, p.stem)
	}
	ref.Name, err = s.expand(name, parameters[name], true)
	ref.Namespace, err2 = s.expand(namespace, parameters[namespace], false)
	return ref, cmp.Or(err, err2)
}

// key returns the spelling that parameters use for one half of the pair, or "".
func (p pair) key(parameters map[string]string, half, legacyHalf string) (string, error) {
	key, legacy := p.stem+half, p.legacy+legacyHalf
	_, has := parameters[key]
	_, hasLegacy := parameters[legacy]
	hasLegacy = hasLegacy && p.legacy != ""
	switch {
	case has && hasLegacy:
		return "", fmt.Errorf("parameters %q and %q mean the same: remove the second", key, legacy)
	case hasLegacy:
		key = legacy
	case !has:
		return "", nil
	}
	if parameters[key] == "" {
		return "", fmt.Errorf("parameter %q is empty: give it a value, or remove the pair", key)
	}
	return key, nil
}

// scope is the names, with the words that templates and metadata keys use for them.
type scope struct {
	Names
	object, claim string
	anyAnnotation bool // take every annotation as present
}

const (
	label        = `[a-z0-9]([-a-z0-9]*[a-z0-9])?`
	maxLabel     = 63
	maxSubdomain = 253
)

var (
	dnsLabel     = regexp.MustCompile(`^` + label + `$`)
	dnsSubdomain = regexp.MustCompile(`^` + label + `(\.` + label + `)*$`)
)

// expand fills the template of a secret's name, or else of its namespace.
func (s scope) expand(key, template string, isName bool) (string, error) {
	var err error
	out := os.Expand(template, func(token string) (value string) {
		if err == nil {
			value, err = s.lookUp(token, isName)
		}
		return value[:min(len(value), maxSubdomain+1)] // enough to be refused
	})
	switch {
	case err != nil:
		return "", fmt.Errorf("parameter %q %w", key, err)
	case isName && (len(out) > maxSubdomain || !dnsSubdomain.MatchString(out)):
		return "", fmt.Errorf(`parameter %q does not give a secret's name: it must come to 1 to %d lower-case letters, digits and inner "-."`, key, maxSubdomain)
	case !isName && (len(out) > maxLabel || !dnsLabel.MatchString(out)):
		return "", fmt.Errorf(`parameter %q does not give a namespace: it must come to 1 to %d lower-case letters, digits and inner "-"`, key, maxLabel)
	}
	return out, nil
}

// lookUp keeps the token out of its errors: it may be part of a password that was put in the wrong place.
func (s scope) lookUp(token string, isName bool) (string, error) {
	annotations := isName && s.claim == "pvc"
	annotation, opens := strings.CutPrefix(token, "pvc.annotations['")
	annotation, closes := strings.CutSuffix(annotation, "']")
	switch {
	case token == s.object+".name":
		return s.Object, nil
	case token == s.claim+".namespace":
		return s.Namespace, nil
	case token == s.claim+".name" && isName:
		return s.Name, nil
	case annotations && opens && closes:
		if s.anyAnnotation {
			return "a", nil
		}
		if value, ok := s.Annotations[annotation]; ok {
			return value, nil
		}
		return "", errNoAnnotation
	}
	allowed := "${" + s.object + ".name}, ${" + s.claim + ".namespace}"
	if isName {
		allowed += ", ${" + s.claim + ".name}"
	}
	if annotations {
		allowed += ", ${pvc.annotations['KEY']}"
	}
	return "", fmt.Errorf("has a token that is not known there: use only %s", allowed)
}

var errNoAnnotation = errors.New("needs an annotation that the volume lacks: set it on the volume")
