// Package labels holds an asset's labels to their limits, and selects by them. Labels are the user's text, and mean nothing to volkit.
package labels

import (
	"maps"
	"strings"

	"github.com/volkit/volkit/internal/limit"
	"github.com/volkit/volkit/internal/verdict"
)

const (
	maxCount = 64
	maxKey   = 256
	maxValue = 1024
)

// Apply returns a copy of labels with some set and then some removed, or nil if none is left.
func Apply(labels, set map[string]string, remove []string) (map[string]string, error) {
	if len(set) > maxCount {
		return nil, errTooMany
	}
	next := map[string]string{}
	maps.Copy(next, labels)
	for key, value := range set {
		if err := check(key, value); err != nil {
			return nil, err
		}
		next[key] = value
	}
	for _, key := range remove {
		delete(next, key)
	}
	switch {
	case len(next) > maxCount:
		return nil, errTooMany
	case len(next) == 0:
		return nil, nil
	}
	return next, nil
}

var errTooMany = verdict.Invalidf("the limit is %d labels: remove some", maxCount)

func check(key, value string) error {
	if key == "" || strings.Contains(key, "=") {
		return verdict.Invalidf(`a label's key is not empty, and holds no "="`)
	}
	if err := limit.Text("key of a label", maxKey, key); err != nil {
		return verdict.Invalidf("%w", err)
	}
	if err := limit.Text("value of a label", maxValue, value); err != nil {
		return verdict.Invalidf("%w", err)
	}
	return nil
}

// Selector is a set of requirements that must all hold. Nil matches everything.
type Selector []requirement

type requirement struct {
	key, value string
	anyValue   bool
}

// ParseSelector reads requirements of the form "KEY" or "KEY=VALUE".
func ParseSelector(texts []string) (Selector, error) {
	if len(texts) > maxCount {
		return nil, errTooMany
	}
	var s Selector
	for _, text := range texts {
		key, value, hasValue := strings.Cut(text, "=")
		if err := check(key, value); err != nil {
			return nil, err
		}
		s = append(s, requirement{key: key, value: value, anyValue: !hasValue})
	}
	return s, nil
}

// Matches reports whether labels meet every requirement.
func (s Selector) Matches(labels map[string]string) bool {
	for _, r := range s {
		value, has := labels[r.key]
		if !has || !r.anyValue && value != r.value {
			return false
		}
	}
	return true
}

// Terms returns every requirement that labels meet, as ParseSelector reads them.
func Terms(labels map[string]string) []string {
	var terms []string
	for key, value := range labels {
		terms = append(terms, key, key+"="+value)
	}
	return terms
}
